"""A second implementation of a ticket's row order, written from docs/shuffle.md and docs/protocol.md."""

G, WORD = 0x9E3779B97F4A7C15, 2**64
PURPOSES = {"shuffle": 1, "split": 2}


def mix(x):
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB % WORD
    return x ^ (x >> 31)


def permuted(purpose, seed, epoch, n, positions):
    state = 0
    for word in (PURPOSES[purpose], seed, epoch, n):
        state = mix((state + G) % WORD ^ word)
    key = [mix((state + G * (i + 1)) % WORD) for i in range(9)]
    bits = next(bits for bits in range(10, 64) if 2**bits >= n)
    lows = 2 ** (bits // 2)
    highs = 2**bits // lows

    def row(p):
        high, low = divmod(p, lows)
        while True:
            for i in (0, 2, 4, 6):
                high = (high ^ mix(key[i] ^ low)) % highs
                low = (low ^ mix(key[i + 1] ^ high)) % lows
            if (result := high * lows + low) < n:
                return 1 - result if n > 1 and key[8] % 2 and result < 2 else result

    return [row(p) for p in positions]


def batches(count, fields):
    """The row numbers in each batch of a ticket over `count` rows, and how many are padding."""
    order = fields["rows"] if "rows" in fields else list(range(count))[fields.get("start") : fields.get("stop")]
    if split := fields.get("split"):
        positions = range(len(order))[split.get("start") : split.get("stop")]
        order = [order[at] for at in permuted("split", split["seed"], 0, len(order), positions)]
    if shuffle := fields.get("shuffle"):
        order = [
            order[at]
            for at in permuted("shuffle", shuffle["seed"], shuffle.get("epoch", 0), len(order), range(len(order)))
        ]
    left = order[fields.get("skip") :][: fields.get("limit")]

    size, shard = fields["batch_rows"], fields.get("shard", {"rank": 0, "world": 1})
    rank, world, tail = shard["rank"], shard["world"], shard.get("tail", "pad")
    steps = []
    for at in range(0, len(left), world * size):
        step = [(row, False) for row in left[at : at + world * size]]
        if len(step) < world * size and tail == "drop":
            break
        if tail == "pad":
            step += [(order[extra % len(order)], True) for extra in range(-len(step) % world)]
        counts = [len(step) // world + (other < len(step) % world) for other in range(world)]
        steps.append(step[sum(counts[:rank]) :][: counts[rank]])
    own = steps[shard.get("worker", 0) :: shard.get("workers", 1)]
    return [[row for row, _ in step] for step in own] or [[]], sum(is_padding for step in own for _, is_padding in step)
