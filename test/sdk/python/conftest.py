"""For tests with a server, which libpq's variables name.  Each gets a new database."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

TIMEOUT = int(os.environ.get("PG_TEST_TIMEOUT_DEFAULT", "180"))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


class Database:
    def __init__(self, connection):
        self.execute = connection.execute

    def rows(self, query):
        return self.execute(query).fetchall()

    def wait_for(self, query, rows):
        wait_until(lambda: self.rows(query) == rows)

    def wait(self):
        """Until pipeline "p" is idle."""
        self.execute(f"CALL flow.wait('p', timeout => '{TIMEOUT} s')")


@pytest.fixture
def db(monkeypatch):
    with psycopg.connect(dbname="postgres", autocommit=True) as admin:
        admin.execute("CREATE DATABASE python")
        monkeypatch.setenv("PGDATABASE", "python")
        monkeypatch.delenv("PGAPPNAME", raising=False)
        with psycopg.connect(autocommit=True, application_name="test") as connection:
            connection.execute("CREATE EXTENSION flow")
            yield Database(connection)
        admin.execute("DROP DATABASE python WITH (FORCE)")


@pytest.fixture
def run(db):
    """Runs a Pipeline in a thread, which must end well."""
    stop, runs = threading.Event(), []
    with ThreadPoolExecutor() as threads:
        yield lambda pipeline: runs.append(threads.submit(pipeline.run, stop=stop))
        stop.set()
    for each in runs:
        each.result()


@pytest.fixture
def launch(db):
    """Runs a program's text in a process."""
    processes = []

    def start(program):
        command = [sys.executable, "-c", program]
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
