"""Damages JSON traces, knowing their structure. The seed alone decides how."""

import copy
import gzip
import json
import os
import random
import re

# Spelled as they go into the file, since json.dumps would not write them all.
TOKENS = b"""null true false 0 -1 1 2 0.5 -0.0 1e-9 1e9 1e15 2.3e15 -2.3e15 1e308 1e999 -1e999 NaN
    -Infinity inf 007 0x1e 999999999 2147483648 4611686018427387904 9223372036854775807
    -9223372036854775808 18446744073709551616 "" "x" "1" "-1" "nan" "\\ud800" "a\\u0000b" "\xff\xc0"
    "\xed\xa0\x80" "\\u001b[2J" "</script>" "\\\\" "\xc2\xb2" [] {} [[]] [null] [[-1]] ["\\ud800"]
    [1e999] {"a":null} {"":1} {"a":1,"a":[2]} {"\\ud800":NaN}""".split()
TOKENS += [b"9" * 5000, b'"%s"' % (b" (" * 3000), b"[" * 60 + b"]" * 60, b"[" * 900 + b"]" * 900]
NAMES = ["ProfilerStep#0", "ProfilerStep#6", "ProfilerStep#" + "9" * 15, "ProfilerStep#٣", "step 1"]
NAMES += ["gloo:send", "gloo:recv", "gloo:barrier", "nccl:send", "nccl:recv", "send", "broadcast"]
NAMES += ["ncclKernel", "distprof.clock", "f (:0)", "(1): ", "run_backward (a.py:1)", "forward"]
NAMES += ["x attempt 0", "x attempt 7", "DataLoader worker", "process_name", "process_sort_index"]
WORDS = {
    "name": NAMES,
    "ph": [*"XiICMsftBE"],
    "cat": ["kernel", "gpu_memcpy", "python", "python_function", "step", "collective", "memory"],
    "role": ["rank", "worker", "other", "device", "launcher"],
    "pid": ["Spans", "", "CUDA functions", 0, -1],
}
SPLINTERS = [*(bytes([c]) for c in b'{}[]",:\\\n\0\xff'), b'"ph":', b"\0" * 500, b'"traceEvents":[']


def places_in(value):
    """Each is a container, and a key or an index in it."""
    for key in range(len(value)) if isinstance(value, list) else list(value):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


class Damage:
    """One run's changes to one sample."""

    COMMANDS = ("export", "pftrace", "budget", "per-rank", "report", "report-json", "diff")

    def __init__(self, seed, samples):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.sample = self.pick(sorted(samples))
        self.documents = json.loads(json.dumps(samples[self.sample]))
        self.done = []

    def apply(self, folder):
        changes = [self.fields] * 4 + [self.header] * 2 + [self.events, self.times]
        for change in self.random.choices(changes, k=self.pick([0, 1, 1, 2, 3, 8])):
            change(self.pick(self.documents))
        folder.mkdir()
        for rank, document in enumerate(self.documents):
            content = self.text_of(document)
            if self.random.random() < 0.25:
                content = self.any_bytes(content)
            if self.random.random() < 0.15:
                content = gzip.compress(content, 1, mtime=0)
                content = self.any_bytes(content) if self.random.random() < 0.5 else content
            name = self.pick([b"%d.json", b"rank-%d.json", b"\xff\x1b%d.json"]) % rank
            (folder / os.fsdecode(name)).write_bytes(content)

    def value_for(self, key, old, others):
        token = f"@token {self.random.randrange(len(TOKENS))}@"
        choices = [token, token, copy.deepcopy(self.pick(others))]
        if key in WORDS:
            choices += [self.pick(WORDS[key])] * 2
        if isinstance(old, int):
            choices.append(old + self.pick([1, -1]) * 10 ** self.random.randrange(19))
        return self.pick(choices)

    def change_one_key(self, places):
        """A key is picked first, so that a rare one is hit as often as a common one."""
        key = self.pick(sorted({str(key) for _, key in places}))
        places = [place for place in places if str(place[1]) == key]
        olds = [container[own] for container, own in places]
        chosen = self.random.sample(places, min(self.pick([1, 1, 3, 1000]), len(places)))
        value = self.value_for(key, olds[0], olds)
        is_removed = self.random.random() < 0.1
        self.done.append(f"{len(chosen)} of {key} {'gone' if is_removed else f'= {value!r:.40}'}")
        for container, own in chosen:
            if is_removed and isinstance(container, dict):
                container.pop(own, None)
            else:
                container[own] = copy.deepcopy(value)

    def fields(self, document):
        self.change_one_key([p for each in document["traceEvents"] for p in places_in(each)])

    def header(self, document):
        rest = {key: document.pop(key) for key in list(document) if key != "traceEvents"}
        if rest:
            self.change_one_key(list(places_in(rest)))
        document.update(rest)

    def events(self, document):
        events = document["traceEvents"]
        name = self.pick(events).get("name")
        ways = {
            "few": lambda: self.random.sample(events, min(self.pick([1, 2, 9]), len(events))),
            "twice": lambda: events + copy.deepcopy(events),
            "shuffled": lambda: self.random.sample(events, len(events)),
            "of one name": lambda: [each for each in events if each.get("name") == name],
            "without a name": lambda: [e for e in events if e.get("name") != name] or events,
        }
        self.done.append(f"events {(way := self.pick(sorted(ways)))}")
        document["traceEvents"] = ways[way]()

    def times(self, document):
        key, share = self.pick(["ts", "dur"]), self.pick([0.05, 0.5, 1])
        factor = self.pick([0, 1, 1, -1, 10**8])
        shift = self.pick([0, 1, -1]) * self.pick([1, 2]) * 10 ** self.random.randrange(16)
        self.done.append(f"{share:.0%} of {key} * {factor} + {shift}")
        for each in document["traceEvents"]:
            if isinstance(each.get(key), int | float) and self.random.random() < share:
                each[key] = each[key] * factor + shift

    def text_of(self, document):
        text = json.dumps(document, sort_keys=self.random.random() < 0.2).encode()
        text = text.replace(b"}, {", self.pick([b"},\n{", b"}, {"]))
        return re.sub(rb'"@token (\d+)@"', lambda match: TOKENS[int(match[1])], text)

    def any_bytes(self, content):
        for _ in range(self.pick([1, 1, 2, 20])):
            at, other = (self.random.randrange(len(content) + 1) for _ in range(2))
            new = self.pick([self.pick(SPLINTERS), self.random.randbytes(1), content[other:][:99]])
            content = content[:at] + new + content[at + self.pick([0, 1, 1, 300]) :]
        is_cut = self.random.random() < 0.3
        self.done.append("cut" if is_cut else "bytes")
        return content[: self.random.randrange(len(content) + 1)] if is_cut else content
