// Reads a range with grpc-js and apache-arrow. Usage: node read.js HOST:PORT
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";
import { tableFromIPC } from "apache-arrow";

// The little of Flight's protocol that a read needs.
const bytes = (id) => ({ type: "bytes", id });
const flight = loader.fromJSON({
  nested: {
    Ticket: { fields: { ticket: bytes(1) } },
    FlightData: { fields: { header: bytes(2), body: bytes(1000) } },
    Service: { methods: { DoGet: { requestType: "Ticket", responseType: "FlightData", responseStream: true } } },
  },
});
const doGet = { ...flight.Service.DoGet, path: "/arrow.flight.protocol.FlightService/DoGet" };
const client = new (grpc.makeGenericClientConstructor({ doGet }))(process.argv[2], grpc.credentials.createInsecure());

// Each message, with a marker and its header's length in front, is a piece of an Arrow IPC stream.
const ticket = Buffer.from(JSON.stringify({ dataset: "digits", start: 2, stop: 6 }));
const pieces = [];
for await (const { header, body = Buffer.alloc(0) } of client.doGet({ ticket })) {
  const length = Math.ceil(header.length / 8) * 8;
  pieces.push(new Uint8Array(new Int32Array([-1, length]).buffer), Buffer.concat([header], length), body);
}
const table = tableFromIPC(Buffer.concat(pieces));
const pixels = [...table.getChild("image")].flatMap((image) => [...image]).reduce((sum, pixel) => sum + pixel);
console.log("labels", [...table.getChild("label")].join(" "), "pixels", pixels);
