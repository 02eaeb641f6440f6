"""Builds and runs the Spring Batch peer."""

import hashlib
import json
import os
import re
import shutil
from functools import cache
from pathlib import Path

from bench.data import CACHE, HERE, call
from scripts.servers import Failure

SOURCE = HERE / "spring-batch"
JVM_OPTIONS = ("-XX:+UseSerialGC", "-Xms2g", "-Xmx4g", "-XX:+AlwaysPreTouch")
SETTINGS: dict[str, dict[str, dict[str, object]]] = json.loads((SOURCE / "settings.json").read_text())


@cache
def jdk() -> Path:
    """The newest JDK at hand."""
    compilers = [
        *Path("/usr/lib/jvm").glob("*/bin/javac"),
        Path(os.environ.get("JAVA_HOME", "/usr"), "bin/javac"),
    ]
    compilers.append(Path(shutil.which("javac") or "javac"))
    homes = {compiler.resolve().parent.parent for compiler in compilers if compiler.exists()}
    if not homes:
        raise Failure("Spring Batch needs a JDK: install Java 25")
    return max(homes, key=version)


def version(home: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", call([str(home / "bin/javac"), "-version"]))]


@cache
def class_path() -> str:
    """Builds a copy of the sources, unless these same sources are built already."""
    sources = [SOURCE / "pom.xml", *sorted(SOURCE.glob("src/**/*.java"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    copy = CACHE / f"peer-{digest[:12]}"
    if not (copy / "built").exists():
        shutil.copytree(SOURCE, copy, dirs_exist_ok=True)
        maven = ["env", f"JAVA_HOME={jdk()}", "mvn", "-q", "-B", "-f", str(copy / "pom.xml")]
        call([*maven, "compile", "dependency:copy-dependencies"])
        (copy / "built").touch()
    return f"{copy}/target/classes:{copy}/target/dependency/*"


def run(properties: dict[str, object]) -> float:
    """The seconds that the peer reports, which leave out the JVM's start."""
    defines = [f"-D{name}={value}" for name, value in properties.items()]
    return float(
        call([str(jdk() / "bin/java"), *JVM_OPTIONS, "-cp", class_path(), *defines, "Peer"]).split()[-1]
    )
