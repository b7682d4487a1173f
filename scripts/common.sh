# shellcheck shell=bash
# What the other scripts share. They source it, which also moves them to the root of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
cache=${XDG_CACHE_HOME:-$HOME/.cache}/datafusion-mysql

# Checks for what a build needs. On Debian, as root, it installs what it can.
prepare_build() {
    command -v cargo >/dev/null || {
        echo "Install Rust 1.100 or later first: see rustup.rs" >&2
        exit 1
    }
    [[ $(uname) != Linux ]] && return
    command -v cc >/dev/null && command -v openssl >/dev/null && pkg-config --exists openssl 2>/dev/null && return
    install_packages "a C compiler and OpenSSL's headers" build-essential pkg-config libssl-dev openssl
}

# The first argument says what the others, which are Debian's packages, are.
install_packages() {
    if [[ $(id -u) == 0 ]] && command -v apt-get >/dev/null; then
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${@:2}" >&2
    else
        echo "Install $1 first. On Debian: apt-get install ${*:2}" >&2
        exit 1
    fi
}

require_postgres() {
    compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null || command -v initdb >/dev/null ||
        install_packages PostgreSQL postgresql
}

# Builds with these arguments of cargo's, and prints the path of the program that has the given name.
build() {
    local name=$1
    shift
    cargo build --locked --message-format json-render-diagnostics "$@" |
        sed -n "s|.*\"executable\":\"\([^\"]*/$name\(-[0-9a-f]*\)\{0,1\}\)\".*|\1|p" | tail -n 1
}

# Starts a throwaway server that lasts as long as this script, and sets `url`. The arguments are mysql-server's.
start_server() {
    pipes=$(mktemp -d)
    mkfifo "$pipes/in" "$pipes/out"
    scripts/mysql-server "$@" <"$pipes/in" >"$pipes/out" &
    exec 8>"$pipes/in"
    trap 'exec 8>&-; wait; rm -rf "$pipes"' EXIT
    # shellcheck disable=SC2034 # for the caller
    read -r url _ <"$pipes/out"
}

# Makes a virtual environment outside the checkout, and prints its folder. The other arguments are pip's.
python_environment() {
    local folder=$cache/$1
    shift
    [[ -x $folder/bin/pip ]] || python3 -m venv "$folder" || return
    "$folder/bin/pip" install --quiet "$@" >&2 && echo "$folder"
}
