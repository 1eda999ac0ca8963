#!/usr/bin/env bash
# Installs, upgrades, removes and purges a package, on overlays that vanish with the mount
# namespace. Exits with 77 where that cannot be done.
#
#   unshare --mount package_life.sh PACKAGE.deb SCRATCH_DIR
set -euxo pipefail
readonly package=$1 scratch=$2 config=/etc/kerncache/kerncached.toml

[[ $(readlink /proc/self/ns/mnt) != "$(readlink /proc/$PPID/ns/mnt)" ]]
[[ ! -e $config && ! -e /var/lib/kerncache ]] || exit 77
mount -t tmpfs tmpfs "$scratch" || exit 77
mount -t tmpfs -o mode=755 tmpfs /run
for name in etc usr var; do
  mkdir "$scratch/$name" "$scratch/$name.work"
  mount -t overlay overlay "/$name" \
    -o "lowerdir=/$name,upperdir=$scratch/$name,workdir=$scratch/$name.work" || exit 77
done
cd "$scratch"
export PATH=/usr/sbin:/usr/bin
unset KERNCACHE_ENDPOINT

as() { setpriv --reuid="$1" --regid="$(id -g "$1")" --clear-groups "${@:2}"; }

# Runs `kerncache ARGS` as an ordinary user, against a daemon started as the unit would start it.
with_service() {
  install -d -o kerncache /run/kerncache /var/lib/kerncache
  RUNTIME_DIRECTORY=/run/kerncache STATE_DIRECTORY=/var/lib/kerncache \
    setpriv --reuid=kerncache --regid=kerncache --clear-groups kerncached --config $config &
  local status=0
  as nobody kerncache status --wait 30s >&2 && as nobody kerncache "$@" || status=$?
  kill $!
  wait $!
  return $status
}

dpkg --install "$package"
[[ $(stat -c '%U:%G %a' $config) == "root:kerncache 640" ]]
[[ -L /etc/systemd/system/multi-user.target.wants/kerncached.service ]]
[[ -z $(systemd-analyze verify kerncached.service 2>&1) ]]
with_service put name /etc/debian_version
echo "# edited" >>$config

dpkg-deb --raw-extract "$package" newer
sed -i 's/^Version: .*/&+1/' newer/DEBIAN/control
dpkg-deb -Znone --build newer newer.deb
dpkg --install newer.deb
grep -q "# edited" $config
with_service get name -o - | cmp - /etc/debian_version

dpkg --remove kerncache
[[ ! -e /usr/bin/kerncached ]]
dpkg --install newer.deb
with_service get name -o - | cmp - /etc/debian_version

dpkg --purge kerncache
[[ -z $(find /etc /run /usr/bin /usr/lib/systemd /usr/share /var/lib -name 'kerncache*') ]]
