"""Pick the reader of a table."""

from itertools import islice

from memesift.sources import tools
from memesift.sources.chat import Chat
from memesift.sources.reader import Reader
from memesift.sources.readers.table import Table
from memesift.sources.rows import Record

_FIRST_RECORDS = 100  # A tool may leave its own fields out of the records that nobody has judged.


def open_reader(table: Table) -> Reader:
    """Return the reader of the tool that wrote a table, or else the generic one.

    One tool may have saved another's records. The reader of the file then feeds the reader of the records.
    """
    of_file = reader_of_file(table)
    count = 1 if table.header else _FIRST_RECORDS
    for record in islice(of_file.records(with_images=False), count):
        tool = tool_of(record) if isinstance(record, Record) else None
        if tool:
            return tool(table, of_file)
    if type(of_file) is Reader and Chat.wrote_file(table):
        return Chat(table)
    return of_file


def reader_of_file(table: Table) -> Reader:
    """Return the reader of the tool that knows the table as a whole, or else the generic one."""
    for tool in tools.readers():
        if tool.wrote_file(table):
            return tool(table)
    return Reader(table)


def tool_of(record: Record) -> type[Reader] | None:
    """Return the reader class of the tool that wrote a record, or None if no tool knows it."""
    for tool in tools.readers():
        if tool.wrote_record(record):
            return tool
    return Chat if Chat.wrote_record(record) else None
