# Set-up that the other scripts share. They include this from the project's root.

# Installs those of the named Debian or Ubuntu packages that are missing.
apt_install() {
    dpkg-query --show --showformat='${Status}\n' "$@" 2>&1 | grep -qv 'ok installed' || return 0
    echo "Installing $*"
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

# Gets a compiler if there is none, and enters a virtual environment in .venv that has uv.
enter_environment() {
    if command -v apt-get >/dev/null; then
        command -v "${CXX:-c++}" >/dev/null || apt_install g++
        python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
            2>/dev/null || apt_install python3-dev python3-venv
    fi
    [ -x .venv/bin/python ] || python3 -m venv .venv
    export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
    [ -x .venv/bin/uv ] || python -m pip install --quiet --disable-pip-version-check uv
}
