#!/usr/bin/env bash
# Follows the README in a minimal Debian root that has no compiler, from a clone of the last commit. Then it deletes the
# checkout and runs the main job from each way of installing. It needs root, debootstrap and about 3 GB.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

# usage: inside ROOT USER COMMAND. The mounts are private, and go when the command ends.
inside() {
    echo "== $2: $3"
    # shellcheck disable=SC2016
    unshare --mount --pid --fork bash -c '
        mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$0" runuser "$1" -c "cd && $2"
    ' "$work/$1" "$2" "$3" </dev/null
}

main_job() {
    inside "$1" user "$2 run sample:smollm2 >/dev/null && $2 run sample:indexer >/dev/null && $2 export residual -o a.png"
}

debootstrap --variant=minbase --include=git bookworm "$work/built" >/dev/null
cp /etc/hosts /etc/resolv.conf "$work/built/etc"
git clone --quiet --bare "$checkout" "$work/built/srv/keysieve.git"
inside built root 'useradd --create-home user && chown -R user /srv/keysieve.git && ! command -v cc'
cp -a "$work/built" "$work/bare"

inside built user 'git clone --quiet file:///srv/keysieve.git && ! keysieve/build.sh 2>said && grep "apt-get install" said'
inside built root 'cd ~user/keysieve && ./build.sh run --version >log 2>&1 || { tail -n 30 log; exit 1; }'
inside built root 'cd ~user/keysieve && ./build.sh test >log 2>&1 || { tail -n 60 log; exit 1; }'
inside built root 'cd ~user/keysieve && ./build.sh package 2>&1 | tail -n 5 && cp build/*.deb build/*.tar.gz /srv'
inside built root 'chown -R user ~user'
inside built user 'keysieve/build.sh install ~/prefix >/dev/null && rm -rf keysieve'
main_job built prefix/bin/keysieve

inside built user 'mkdir unpacked && tar -xf /srv/*.tar.gz -C unpacked --strip-components=1'
main_job built unpacked/bin/keysieve

cp "$work"/built/srv/*.deb "$work/bare/srv"
inside bare root 'apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq /srv/*.deb >/dev/null'
main_job bare keysieve
echo "The README's commands and all three installations work."
