#!/bin/sh
# with.sh TOOL... -- COMMAND...: installs whichever tools are missing, then runs the command.
#
# Tools come from Debian's packages. Without root or sudo they are unpacked under target/tools and used from there.
# What Debian lacks, such as mongod and weed (SeaweedFS, an S3 server), comes from conda-forge.
# With a `?` after such a tool's name, the command goes on without it, except in CI.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/target/tools
tree=$tools/root

has() { command -v "$1" >/dev/null; }

exists() { [ -e "$1" ]; }

# Prints the packages that a tool still needs.
lacking() {
    case $1 in
    postgres) has initdb || exists /usr/lib/postgresql/*/bin/initdb || echo postgresql ;;
    rabbitmq) has rabbitmq-server || exists /usr/lib/rabbitmq/bin/rabbitmq-server || echo rabbitmq-server ;;
    pgbouncer) has pgbouncer || exists /usr/sbin/pgbouncer || echo pgbouncer ;;
    promtool) has promtool || echo prometheus ;;
    python) has python3 || echo python3 ;;
    venv) python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv ;;
    shellcheck | openssl | jq) has "$1" || echo "$1" ;;
    node) has npm || fail "Install Node.js 26 first." ;;
    chromium) { has chromium && has chromedriver; } || echo chromium chromium-driver chromium-sandbox ;;
    java) { has javac && has mvn; } || fail "Install Java 25 and Maven 3.10 first." ;;
    *) fail "unknown tool: $1" ;;
    esac
}

fail() {
    echo "$1" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

can_be_root() {
    [ "$(id -u)" = 0 ] || { has sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; }
}

install() {
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@"
    # Batchline starts servers of its own, so the services that these packages have just started are not wanted.
    for package; do
        case $package in postgresql | pgbouncer | prometheus | rabbitmq-server)
            as_root service "$package" stop >/dev/null 2>&1 || true
            as_root systemctl disable "$package" >/dev/null 2>&1 || true
            ;;
        esac
    done
}

private_apt() {
    apt-get -qq -o Dir::State::Lists="$tools/apt/lists" -o Dir::Cache="$tools/apt" \
        -o Dir::Cache::Archives="$tools/apt/archives" -o Debug::NoLocking=true "$@"
}

unpack() {
    mkdir -p "$tools/apt/lists/partial" "$tools/apt/archives/partial" "$tree"
    private_apt update
    private_apt install --download-only --no-install-recommends "$@"
    for archive in "$tools"/apt/archives/*.deb; do
        dpkg-deb --extract "$archive" "$tree"
        rm "$archive"
    done
    # Debian's launcher has its root written in, where Erlang's own reads ERL_ROOTDIR.
    if exists "$tree/usr/lib/erlang/bin/erl"; then
        # shellcheck disable=SC2016 # the launcher expands it
        sed -i 's|ROOTDIR=/usr/lib/erlang$|ROOTDIR=$ERL_ROOTDIR|' "$tree"/usr/lib/erlang/bin/erl
    fi
}

use_unpacked() {
    [ -d "$tree" ] || return 0
    # Chromium's launcher in usr/bin has its folder written in, so the program itself comes first.
    PATH=$PATH:$tree/usr/lib/rabbitmq/bin:$tree/usr/lib/chromium:$tree/usr/sbin
    for folder in "$tree"/usr/lib/postgresql/*/bin "$tree/usr/bin"; do
        PATH=$PATH:$folder
    done
    for folder in "$tree"/usr/lib/*-linux-* "$tree"/lib/*-linux-*; do
        export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder"
    done
    if exists "$tree/usr/lib/erlang/bin/erl"; then
        export ERL_ROOTDIR="$tree/usr/lib/erlang"
    fi
}

# find_in_conda PROGRAM PACKAGE
find_in_conda() {
    PATH=$PATH:$tools/$1
    has "$1" && return
    for installer in micromamba mamba conda; do
        has $installer || continue
        echo "Installing: $2, from conda-forge" >&2
        $installer create --yes --quiet --prefix "$tools/conda-$2" --override-channels --channel conda-forge "$2" >&2 || continue
        # The environment's other programs stay off PATH.
        mkdir -p "$tools/$1"
        ln -sf "../conda-$2/bin/$1" "$tools/$1/$1"
        return
    done
    return 1
}

# Prints the conda-forge package that holds a program, and fails for the tools that come from Debian.
conda_package() {
    case $1 in
    mongod) echo mongodb ;;
    weed) echo seaweedfs ;;
    helm) echo kubernetes-helm ;;
    kubectl) echo kubernetes-client ;;
    kube-apiserver) echo kubernetes-server ;;
    grpcurl | etcd | docker-compose) echo "$1" ;;
    *) return 1 ;;
    esac
}

# want_from_conda TOOL PACKAGE: a variable such as NO_KUBE_APISERVER tells tests that the tool is missing.
want_from_conda() {
    program=${1%'?'}
    find_in_conda "$program" "$2" && return
    mend="Put $program on PATH, or else micromamba, mamba or conda, with which it is installed from conda-forge."
    if [ "$1" = "$program" ] || [ -n "${CI:-}" ]; then fail "There is no $program. $mend"; fi
    export "NO_$(echo "$program" | tr 'a-z-' 'A-Z_')=1"
    untested="$untested\n*** WHAT NEEDS $program WAS NOT TESTED. ***\n$mend\n"
    trap 'printf "%b\n" "$untested" >&2' EXIT
}

use_unpacked
packages=
untested=
while [ "$1" != -- ]; do
    if package=$(conda_package "${1%'?'}"); then
        want_from_conda "$1" "$package"
    else
        lacks=$(lacking "$1")
        for package in $lacks; do
            packages="$packages $package"
        done
    fi
    shift
done
shift

if [ -n "$packages" ]; then
    has apt-get || fail "Install these with your package manager, and put their programs on PATH:$packages"
    echo "Installing:$packages" >&2
    # shellcheck disable=SC2086 # one word for each package
    if can_be_root; then install $packages; else unpack $packages; fi >&2
    use_unpacked
fi
# The warning about what was not tested comes last, where it is seen.
[ -n "$untested" ] || exec "$@"
"$@"
