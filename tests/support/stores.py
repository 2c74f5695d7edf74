"""Real S3, SFTP and FTP servers on 127.0.0.1. Their clients look for no credentials."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

HOST, USER, PASSWORD = "127.0.0.1", "tester", "made-up"


class Store(NamedTuple):
    url: str
    options: dict
    # The server shows what this folder holds, once `publish` has been called with it.
    folder: Path
    publish: Callable[[Path], object] = lambda path: None
    # Of SFTP: its lines for known_hosts, and the passwords that it has been sent.
    host_keys: tuple[str, ...] = ()
    passwords: list[str] | None = None

    def url_of(self, path):
        self.publish(path if path.is_dir() else path.parent)
        return f"{self.url}/{path.relative_to(self.folder).as_posix()}"


@contextmanager
def s3(folder):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", HOST)
        import s3fs
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer(HOST, 0, verbose=False)
        server.start()
        try:
            options = {
                "endpoint_url": f"http://{HOST}:{server.get_host_and_port()[1]}",
                "key": USER,
                "secret": PASSWORD,
                "client_kwargs": {"region_name": "us-east-1"},
            }
            client = s3fs.S3FileSystem(**options, skip_instance_cache=True)
            client.call_s3("create_bucket", Bucket="runs")

            def publish(path):
                for file in filter(Path.is_file, path.rglob("*")):
                    key = file.relative_to(folder).as_posix()
                    client.pipe_file(f"runs/{key}", file.read_bytes())

            yield Store("s3://runs", options, folder, publish)
        finally:
            server.stop()


@contextmanager
def sftp(folder):
    import asyncssh

    kinds = "ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa"
    keys = list(map(asyncssh.generate_private_key, kinds))
    passwords = []

    class Door(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            passwords.append(password)
            return (username, password) == (USER, PASSWORD)

    class Files(asyncssh.SFTPServer):
        async def stat(self, path):
            if path.endswith(b"stalls.h5"):
                await asyncio.Event().wait()
            return super().stat(path)

    async def serve():
        return await asyncssh.listen(
            HOST,
            0,
            config=None,
            gss_host=None,
            agent_forwarding=False,
            x509_trusted_certs=None,
            server_factory=Door,
            server_host_keys=keys,
            sftp_factory=lambda channel: Files(channel, chroot=bytes(folder)),
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(serve())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    options = {"username": USER, "password": PASSWORD, "look_for_keys": False, "allow_agent": False}
    port = server.get_port()
    lines = tuple(f"[{HOST}]:{port} {key.export_public_key().decode().strip()}" for key in keys)
    try:
        with pytest.MonkeyPatch.context() as patch:
            know_hosts(patch, folder / "home", lines)
            yield Store(
                f"sftp://{HOST}:{port}", options, folder, host_keys=lines, passwords=passwords
            )
    finally:
        _hang_up()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # it ends the tasks that are left
            runner.get_loop()
            server.close()


def know_hosts(patch, home, lines):
    patch.setenv("HOME", str(home))
    if lines is not None:
        (home / ".ssh").mkdir(parents=True)
        (home / ".ssh/known_hosts").write_text("".join(f"{line}\n" for line in lines))


def _hang_up():
    """fsspec keeps its connections, whose threads would be there in all later tests."""
    import paramiko
    from fsspec.implementations.sftp import SFTPFileSystem

    for thread in threading.enumerate():
        if isinstance(thread, paramiko.Transport):
            thread.close()
    SFTPFileSystem.clear_instance_cache()


@contextmanager
def ftp(folder):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

    Handler.authorizer.add_user(USER, PASSWORD, str(folder))
    server, done = FTPServer((HOST, 0), Handler, IOLoop()), threading.Event()

    def serve():
        while not done.is_set():
            server.ioloop.loop(0.05, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    options = {"username": USER, "password": PASSWORD}
    try:
        yield Store(f"ftp://{HOST}:{server.address[1]}", options, folder)
    finally:
        done.set()
        thread.join()
