// A flame graph's frames: how they fold, which match a search, and how to find one again.

const FOLDED_KINDS = ["torch", "library", "wait"];

// Each frame comes after its parent, so no walk here needs recursion. Folding keeps the call that
// enters a library and drops those within it, which may bring calls of one function together.
// `places` has the frame that each of the graph's rows went into, and a frame's `row` is its widest.
function framesOf(graph, names, hasIdle, isFolded) {
  const [frames, places] = [[], []];
  const timeOf = (row) => graph.frames[row][hasIdle ? 2 : 3];
  for (const [row, [parentRow, nameIndex]] of graph.frames.entries()) {
    const [[name, kind], parent] = [names[nameIndex], places[parentRow]];
    if (isFolded && FOLDED_KINDS.includes(kind) && kind === parent.kind) {
      places.push(parent);
      continue;
    }
    let frame = isFolded && parent?.children.find((child) => child.nameIndex === nameIndex);
    if (!frame) {
      const depth = parent ? parent.depth + 1 : 0;
      frame = { name, nameIndex, kind, parent, depth, row, time: 0, start: 0, children: [] };
      parent?.children.push(frame);
      frames.push(frame);
    }
    if (timeOf(row) > timeOf(frame.row)) frame.row = row;
    frame.time += timeOf(row);
    places.push(frame);
  }
  for (const frame of frames) {
    const isLater = (child) => child.name !== "main process";
    frame.children.sort((a, b) => isLater(a) - isLater(b) || b.time - a.time);
    let start = frame.start;
    for (const child of frame.children) {
      child.start = start;
      start += child.time;
    }
  }
  return { frames, places };
}

// The names from the root down to a row. They mean the same in another rank's graph.
function pathTo(graph, row) {
  const path = [];
  for (let at = row; at > 0; at = graph.frames[at][0]) path.unshift(graph.frames[at][1]);
  return path;
}

// The row at the end of as much of the path as this graph has.
function rowAlong(graph, path) {
  let [found, depth] = [0, 0];
  for (const [row, [parentRow, nameIndex]] of graph.frames.entries()) {
    if (parentRow === found && nameIndex === path[depth]) [found, depth] = [row, depth + 1];
  }
  return found;
}

// A query in quotes is a whole name. Any other is a part of one, in either case.
function matcherOf(query) {
  if (/^".+"$/s.test(query)) return (name) => name === query.slice(1, -1);
  return (name) => query !== "" && name.toLowerCase().includes(query.toLowerCase());
}

// Marks the frames that match. Returns their time within the zoom, how much of that is not drawn,
// and their time outside it. Nested ones count once.
function searchFrames(frames, matches, zoomed, isDrawn) {
  const times = { within: 0, undrawn: 0, outside: 0 };
  for (const frame of frames) {
    frame.isMatch = matches(frame.name);
    frame.isInMatch = Boolean(frame.parent?.isMatch || frame.parent?.isInMatch);
    frame.isInZoom = frame === zoomed || Boolean(frame.parent?.isInZoom);
    if (!frame.isMatch || frame.isInMatch) continue;
    times[frame.isInZoom ? "within" : "outside"] += frame.time;
    if (frame.isInZoom && !isDrawn(frame)) times.undrawn += frame.time;
  }
  if (!zoomed.isInMatch) return times;
  return { within: zoomed.time, undrawn: 0, outside: times.outside - zoomed.time };
}
