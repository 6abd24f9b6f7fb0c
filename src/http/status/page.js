"use strict";
// Names come from clients, so nothing here builds HTML from text.

const byId = (id) => document.getElementById(id);
const cards = new Map();
const rates = [];
let lastSample;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function scaled(value, base, units) {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(base)));
  return `${Number((value / base ** power).toPrecision(3))} ${units[power]}`;
}
const bytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const duration = (nanoseconds) => scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);

async function fetchJson(path) {
  // The page's own address may hold a password, which `fetch` refuses.
  const response = await fetch(location.origin + location.pathname + path);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function snippet(name, now) {
  const url = `${location.protocol === "https:" ? "grpc+tls" : "grpc"}://${location.hostname}:${now.flight_port}`;
  const token = now.needs_token ? "  # reads SLICEWIRE_TOKEN" : "";
  return `import slicewire\n\ndataset = slicewire.connect("${url}")[${JSON.stringify(name)}]${token}\nbatch = dataset[:32]`;
}

function picture({ rgb, ...sizeAndTitle }) {
  const canvas = Object.assign(element("canvas"), sizeAndTitle);
  const [image, colours] = [new ImageData(canvas.width, canvas.height), atob(rgb)];
  image.data.fill(255);
  for (let at = 0; at < colours.length; at++) image.data[at + Math.floor(at / 3)] = colours.charCodeAt(at);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function newCard(name, now) {
  const [code, copy] = [element("pre", snippet(name, now)), element("button", "Copy")];
  copy.onclick = () => {
    // The clipboard is only for secure pages, so the text is selected too.
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent);
  };
  const card = { facts: element("small"), columns: element("code"), pictures: element("div") };
  card.pictures.className = "pictures";
  const usage = element("details", element("summary", "Read it in Python"), code, copy);
  card.node = element("article", element("h3", name), element("p", card.facts), element("p", card.columns), usage, card.pictures);
  return card;
}

function showDataset({ dataset: name, rows, bytes: size, blocks, version, columns }, now) {
  if (!cards.has(name)) cards.set(name, newCard(name, now));
  const card = cards.get(name);
  if (card.version !== version) {
    const shape = (axes) => (axes.length ? `[${axes.map((axis) => axis ?? "?").join(", ")}]` : "");
    card.version = version;
    card.facts.textContent = `${rows.toLocaleString()} rows · ${bytes(size)} · blocks: ${blocks} · version ${version}`;
    card.columns.textContent = columns.map((column) => `${column.name}: ${column.dtype}${shape(column.shape)}`).join(", ");
    fetchJson(`status/thumbnails?${encodeURIComponent(name)}`).then(
      (found) => card.pictures.replaceChildren(...found.map(picture)),
      () => card.pictures.replaceChildren(),
    );
  }
  return card.node;
}

function showDatasets(now) {
  const [nodes, list] = [now.datasets.map((dataset) => showDataset(dataset, now)), byId("datasets")];
  // Moving nodes for nothing would end a selection.
  if (nodes.length !== list.children.length || nodes.some((node, at) => node !== list.children[at])) list.replaceChildren(...nodes);
  for (const [name, card] of cards) if (!card.node.isConnected) cards.delete(name);
  const part = nodes.length < now.stats.datasets ? `the first ${nodes.length} of ` : "";
  byId("dataset-count").textContent = `Datasets: ${part}${now.stats.datasets}`;
}

function showThroughput(sent) {
  const sample = { sent, at: performance.now() };
  if (lastSample) rates.push((Math.max(0, sent - lastSample.sent) * 1000) / (sample.at - lastSample.at));
  lastSample = sample;
  rates.splice(0, rates.length - 60);
  byId("throughput").textContent = sent === null ? "Metrics are off" : `${bytes(rates.at(-1) ?? 0)}/s`;
  const [context, top] = [byId("history").getContext("2d"), Math.max(1, ...rates)];
  context.clearRect(0, 0, 600, 60);
  context.fillStyle = "#2a8f6b";
  rates.forEach((rate, at) => context.fillRect(600 - 10 * (rates.length - at), 60, 8, -1 - (59 * rate) / top));
}

function showReads(id, reads) {
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  const cells = (read) => [
    read.dataset,
    read.status,
    read.rows.toLocaleString(),
    bytes(read.bytes_shared),
    bytes(read.bytes_copied),
    duration(read.index_ns + read.slice_ns + read.encode_ns),
    duration(read.total_ns),
  ];
  const header = row("th", ["Dataset", "Status", "Rows", "Shared", "Copied", "Work", "Time"]);
  byId(id).replaceChildren(header, ...reads.map((read) => row("td", cells(read))));
}

function showState(text) {
  Object.assign(byId("state"), { textContent: text, className: text === "ready" ? "ready" : "" });
}

async function refresh() {
  try {
    const now = await fetchJson("status/now");
    const { memory_used, memory_limit, memory_mapped, active_streams, connections, server_version } = now.stats;
    showState(now.state);
    byId("version").textContent = server_version;
    byId("memory").textContent = `${bytes(memory_used)} of ${bytes(memory_limit)}`;
    byId("memory-bar").value = memory_used / memory_limit || 0;
    byId("mapped").textContent = `and ${bytes(memory_mapped)} mapped`;
    byId("streams").textContent = active_streams;
    byId("connections").textContent = `Connections: ${connections}`;
    showThroughput(now.bytes_sent);
    showDatasets(now);
    showReads("recent", now.reads.recent);
    showReads("costliest", now.reads.costliest);
  } catch (error) {
    showState(`No answer: ${error.message}`);
  }
  setTimeout(refresh, 1000);
}

refresh();
