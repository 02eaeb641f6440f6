"""Tries, outside the checkout, each way in which users get the last commit. Takes cargo's output folder."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from scripts.servers import ROOT, Failure, Servers, free_ports, tidy_exit

# Unoptimised, in one folder that outlives the run, so that the dependencies are built once.
BUILT = ROOT / "target/package-trial"
CARGO = {"CARGO_TARGET_DIR": str(BUILT), "CARGO_PROFILE_DEV_DEBUG": "false", "CARGO_INCREMENTAL": "0"}
UNPUBLISHED = ["--exclude=batchline-testkit", "--exclude=batchline-example"]
# The manual's first program, with a job and its input.
PROGRAM = ROOT / "crates/batchline/tests/it/manual/program"


def run(folder: Path, *command: str | Path) -> str:
    ended = subprocess.run(command, cwd=folder, env=os.environ | CARGO, stdout=subprocess.PIPE, text=True)
    if ended.returncode:
        raise Failure(f"{' '.join(map(str, command))} ended with status {ended.returncode}")
    return ended.stdout.strip()


def expect(what: str, found: str, right: str) -> None:
    if found != right:
        raise Failure(f"{what}: found {found}, expected {right}")
    print(f"ok: {what}", flush=True)


def install(outside: Path, root: str, *source: str | Path) -> None:
    # Cargo takes a crate for unchanged if only the folder that it came from differs.
    for stale in BUILT.glob("debug/.fingerprint/batchline*"):
        shutil.rmtree(stale)
    run(outside, "cargo", "install", "--debug", "--root", root, *source)
    run_demo(outside / root)


def run_demo(root: Path) -> None:
    work, binary = shutil.copytree(ROOT / "examples/demo", root / "work"), root / "bin/batchline"
    run(work, binary, "run", "settle.yaml", "-p", "day=2026-01-01")
    found = run(work, binary, "db", "-XAtc", "SELECT count(*), sum(fee) FROM settlements")
    expect(f"the binary from {root.name} runs the demo", found, "8|116.32")


def from_packages(outside: Path) -> None:
    shutil.rmtree(BUILT / "package", ignore_errors=True)
    run(outside / "source", "cargo", "package", "--quiet", "--workspace", "--no-verify", *UNPUBLISHED)
    for crate in (BUILT / "package").glob("*.crate"):
        with tarfile.open(crate) as archive:
            archive.extractall(outside / "crates")
    folders = {folder.name.rpartition("-")[0]: folder for folder in (outside / "crates").iterdir()}
    command = folders.pop("batchline")
    patches = [f"--config=patch.crates-io.{name}.path='{folder}'" for name, folder in folders.items()]
    install(outside, "packages", "--path", command, *patches)


def own_crate(outside: Path, url: str, servers: Servers) -> None:
    run(outside, "cargo", "new", "--quiet", "own")
    own = outside / "own"
    run(own, "cargo", "add", "--quiet", "--git", url, "batchline")
    run(own, "cargo", "add", "--quiet", "serde", "--features=derive")
    shutil.copytree(PROGRAM, own, dirs_exist_ok=True)
    (own / "main.rs").replace(own / "src/main.rs")
    run(own, "cargo", "build")
    postgres, binary, [port] = servers.postgres(), BUILT / "debug/own", free_ports(1)
    servers.batchline(binary, postgres, servers.broker(), servers.config(postgres, own), port)
    run(own, binary, "submit", "job.yaml", f"--coordinator=http://127.0.0.1:{port}")
    found = run(own, *postgres.command("SELECT count(*), sum(fee) FROM fees"))
    expect("a new crate runs its own processor on a cluster", found, "2|87")


def main(built: Path) -> None:
    with tempfile.TemporaryDirectory() as name, Servers(built) as servers:
        outside = Path(name)
        # For root, whose private Postgres runs as another user.
        outside.chmod(0o755)
        run(outside, "git", "clone", "--quiet", ROOT, "source")
        url = (outside / "source").as_uri()
        install(outside, "git", "--locked", "--git", url, "batchline")
        from_packages(outside)
        own_crate(outside, url, servers)


if __name__ == "__main__":
    with tidy_exit():
        main(Path(sys.argv[1]))
