"""Everything that Perfetto's importer holds of a trace, in a form that no format affects."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support import perfetto

# Arguments are under "args." from JSON, and under "debug." from Perfetto's format, where the
# importer also turns each dot in a name into an underscore.
_ARGUMENTS = """(SELECT json_group_object(key, json_array(type, value)) FROM (
  SELECT replace(substr(key, instr(key, '.') + 1), '.', '_') AS key, value_type AS type,
    coalesce(int_value, real_value, string_value) AS value
  FROM args WHERE arg_set_id = {}.arg_set_id AND value_type != 'null' ORDER BY 1))"""
_PLACED = f"""CREATE PERFETTO TABLE placed AS
  SELECT slice.id, slice.parent_id, {_ARGUMENTS.format("slice")} AS arguments,
    json_array(pid, tid, ts, dur, depth, coalesce(category, ''), slice.name) AS identity
  FROM slice JOIN thread_track ON thread_track.id = track_id
  JOIN thread USING (utid) JOIN process USING (upid)"""
_TABLES = {
    "slices": """SELECT placed.identity, placed.arguments, parent.identity AS parent
      FROM placed LEFT JOIN placed AS parent ON parent.id = placed.parent_id""",
    "flows": f"""SELECT source.identity AS source, target.identity AS target,
        {_ARGUMENTS.format("flow")} AS arguments
      FROM flow JOIN placed AS source ON source.id = slice_out
      JOIN placed AS target ON target.id = slice_in""",
    "counters": """SELECT pid, track.name, ts, value FROM counter
      JOIN process_counter_track AS track ON track.id = track_id JOIN process USING (upid)""",
    "processes": "SELECT pid, name FROM process WHERE upid != 0",
    "threads": """SELECT pid, tid, thread.name FROM thread JOIN process USING (upid)
      WHERE utid != 0""",
    "counts": """SELECT (SELECT count(*) FROM slice) AS slices,
      (SELECT count(*) FROM flow) AS flows, (SELECT count(*) FROM counter) AS counters""",
    "problems": """SELECT name, value FROM stats
      WHERE value != 0 AND (severity != 'info' OR name GLOB 'flow_*')""",
    "summary": "SELECT str_value FROM metadata WHERE name = 'cr-distprof'",
}


def imported(path):
    """A list of tuples for each table."""
    _, *tables = perfetto.query(path, _PLACED, *_TABLES.values())
    rows = ([tuple(row.values()) for row in table] for table in tables)
    return dict(zip(_TABLES, rows, strict=True))


def assert_same_in_perfetto(json_path, perfetto_path):
    """Returns the tables of the second, with its summary parsed."""
    with ThreadPoolExecutor() as pool:
        expected, found = pool.map(imported, (json_path, perfetto_path))
    assert found["problems"] == []
    assert found["counts"] == [tuple(len(found[name]) for name in ("slices", "flows", "counters"))]
    for name in _TABLES.keys() - {"summary"}:
        wanted, got = Counter(expected[name]), Counter(found[name])
        missing, extra = list(wanted - got)[:3], list(got - wanted)[:3]
        assert not missing and not extra, f"{name}:\nmissing {missing}\nextra {extra}"
    ((summary,),) = found["summary"]
    return found | {"summary": json.loads(summary)}
