"""Appends a record and reads it back, through a client that openapi-python-client generated."""

import os
from base64 import b64decode, b64encode
from uuid import uuid4

from whitewater import AuthenticatedClient, models
from whitewater.api.admin import admin_commands
from whitewater.api.feed import feed_records
from whitewater.api.writer import writer_append


def main() -> None:
    client = AuthenticatedClient(
        base_url=os.environ["WHITEWATER_ENDPOINTS"].split(",")[0],
        token=os.environ["WHITEWATER_API_KEY"],
        httpx_args={"trust_env": False},
    )
    feed, writer = "python.orders", "python.till"
    commands = models.AdminCommands(
        [
            models.CommandCreateDomain(command="create_domain", name="python"),
            models.CommandCreateFeed(command="create_feed", name=feed),
            models.CommandCreateWriter(command="create_writer", name=writer, feed=feed),
            models.CommandOpenWriterSession(
                command="open_writer_session", writer=writer
            ),
        ]
    )
    setup = admin_commands.sync(client=client, body=commands)
    assert isinstance(setup, models.ControlExecution), setup

    record = models.WriterAppend(
        request_id=uuid4(),
        writer=writer,
        session_epoch=1,
        key_base64=b64encode(b"o1").decode(),
        payload_base64=b64encode(b"two pears").decode(),
    )
    receipt = writer_append.sync(client=client, body=record)
    assert isinstance(receipt, models.WriterAppendResponse), receipt

    page = feed_records.sync(client=client, feed=feed)
    assert isinstance(page, list), page
    read = [(record.cursor, b64decode(record.payload_base64)) for record in page]
    assert read == [(receipt.cursor, b"two pears")], read
    print("Python appended a record and read it back.")


if __name__ == "__main__":
    main()
