#!/bin/sh
# Installs an update of one bundle, or goes back to the version before. It keeps versions as `scons deploy` does:
#
#   FOLDER/NAME                    a link to the installed version
#   FOLDER/.versions/NAME/ID/      a version, never changed once it is whole
#   FOLDER/.versions/NAME/ID.previous
#
# One rename of that link is the only step that users of the bundle can see.
set -eu
umask 022
unset CDPATH
name=@NAME@

usage() {
  cat <<END
usage: sh update.sh install FOLDER --key KEY.pub [--from UPDATE]
       sh update.sh install FOLDER --unsigned [--from UPDATE]
       sh update.sh rollback FOLDER

FOLDER holds $name. KEY.pub lists the public keys that may sign updates.
UPDATE is the folder of an unpacked update. By default it is this script's.
END
  exit "$1"
}

refuse() {
  printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
  exit 1
}

digest() {
  sum=$(sha256sum <"$1")
  echo "${sum%% *}"
}

# Prints the rest of the line of CONTENTS that starts with a word.
field() {
  sed -n "s/^$1 //p" "$work/CONTENTS"
}

open_store() {
  link=$folder/$name
  store=$folder/.versions/$name
  mkdir -p "$store"
  if command -v flock >/dev/null; then
    exec 9>"$store/.lock"
    flock -n 0 <&9 || refuse "another update of $name is running" "wait for it to end"
  fi
  # The power failed between the two renames that take over a plain folder.
  if [ ! -e "$link" ] && [ -L "$store/.next/$name" ]; then
    mv -f "$store/.next/$name" "$folder/"
  fi
  current=$(readlink "$link") || current=
  if [ -n "$current" ] && [ "$current" != ".versions/$name/${current##*/}" ]; then
    refuse "$link is a link that no update or deploy made" "give the folder that holds the bundle itself"
  fi
  current=${current##*/}
}

check_signature() {
  [ -f "$update/CONTENTS.sig" ] || refuse "this update is not signed" "build it with sign=KEYFILE"
  [ -f "$key" ] || refuse "there is no key file $key" "give the .pub file of the release key"
  command -v ssh-keygen >/dev/null || refuse "there is no ssh-keygen here" "install OpenSSH 8.1 or later"
  tr -d '\r' <"$key" | sed -e '/^[[:space:]]*#/d' -e '/^[[:space:]]*$/d' -e 's/^/release /' >"$work/signers"
  ssh-keygen -Y verify -f "$work/signers" -I release -n @NAMESPACE@ -s "$update/CONTENTS.sig" \
    <"$work/CONTENTS" >"$work/said" 2>&1 ||
    refuse "this update was changed, or is not signed by a key in $key" \
      "fetch it again, or check the key (ssh-keygen: $(tail -n 1 "$work/said"))"
}

check_base() {
  base=$(field base)
  if [ "$base" != any ] && [ "$installed" != "${base%% *}" ]; then
    [ -n "$installed" ] || refuse "there is no $name in $folder to update" "give the folder that holds it"
    has=$(sed -n 's/^  "version": "\(.*\)",*$/\1/p' "$link/manifest.json")
    [ "$has" != "${base#* }" ] || has="another build of $has"
    refuse "this update is for $name ${base#* }, but $link is ${has:-another release}" \
      "build one from the release that is installed, with update_from="
  fi
}

# Fills $work/new. Each file is checked where it will stay, so that no change after the check can get in.
assemble() {
  while IFS= read -r line; do
    kind=${line%% *} rest=${line#* }
    wanted=${rest%% *} rest=${rest#* }
    mode=${rest%% *} file=${rest#* }
    case $kind in
      sent) source=$update/files/$file fix="fetch the update again" ;;
      kept) source=$link/$file fix="put that file back as it was released, or use an update with no base" ;;
      *) continue ;;
    esac
    case /$file/ in */../*) refuse "the file '$file' would leave the bundle" "fetch the update again" ;; esac
    target=$work/new/$file
    mkdir -p "${target%/*}"
    [ -f "$source" ] || refuse "$source is missing" "$fix"
    # A hard link shares its mode with the old version's file. Android forbids them.
    if [ -x "$source" ]; then had=755; else had=644; fi
    if [ "$kind $had" != "kept $mode" ] || [ -L "$source" ] || ! ln "$source" "$target" 2>/dev/null; then
      cat "$source" >"$target" || refuse "cannot copy $file to $store" "free some space there"
      chmod "$mode" "$target"
    fi
    [ "$(digest "$target")" = "$wanted" ] || refuse "$source is not the file that was released" "$fix"
  done <"$work/CONTENTS"
}

switch_to() {
  rm -rf "$store/.next"
  mkdir "$store/.next"
  if [ -z "$current" ] && [ -d "$link" ]; then plain=unpacked-$$; else plain=; fi
  echo "${plain:-$current}" >"$store/$1.previous"
  ln -s ".versions/$name/$1" "$store/.next/$name"
  sync
  [ -z "$plain" ] || mv "$link" "$store/$plain"
  # Not every mv has -T. Moving a link of the same name into the folder is the same single rename.
  mv -f "$store/.next/$name" "$folder/"
  rmdir "$store/.next"
  sync
  before=${plain:-$current}
  for entry in "$store"/*; do
    case ${entry##*/} in
      "$1" | "$1.previous" | "$before" | "$before.previous") ;;
      *) rm -rf "$entry" ;;
    esac
  done
}

install_update() {
  [ -n "$key$unsigned" ] || refuse "no key is given" "add --key KEY.pub, or --unsigned to check only the hashes"
  [ -f "$update/CONTENTS" ] || refuse "$update is not an unpacked update" "name its folder with --from"
  command -v sha256sum >/dev/null || refuse "there is no sha256sum here" "install it, or BusyBox"
  open_store
  work=$store/.work
  trap 'rm -rf "$work"' EXIT
  trap 'exit 1' HUP INT TERM
  rm -rf "$work"
  mkdir "$work"
  cat "$update/CONTENTS" >"$work/CONTENTS"
  [ -z "$key" ] || check_signature
  [ "$(field format)" = 1 ] || refuse "this update has a newer format" "use the update.sh that is in it"
  [ "$(field name)" = "$name" ] || refuse "this update is for $(field name), not $name" "use $name's update"
  cat "$update/update.sh" >"$work/update.sh"
  [ "$(digest "$work/update.sh")" = "$(field script)" ] ||
    refuse "$update/update.sh is not the file that was released" "fetch the update again"
  installed=
  if [ -f "$link/manifest.json" ]; then
    installed=$(digest "$link/manifest.json")
  elif [ -e "$link" ] && [ -z "$current" ]; then
    refuse "$link is not a bundle" "move it away, or give another folder"
  fi
  release=$(field release)
  # An update with no base also repairs a damaged copy of its own release.
  if [ "$installed" = "${release%% *}" ] && [ "$(field base)" != any ]; then
    echo "installed already: $name ${release#* } in $folder"
    return
  fi
  check_base
  assemble
  id=$(echo "$release" | cut -c 1-8)-$$
  while [ -e "$store/$id" ]; do id=${id}x; done
  mv "$work/new" "$store/$id"
  switch_to "$id"
  chmod 755 "$work/update.sh"
  mv -f "$work/update.sh" "$folder/$name.update.sh"
  echo "installed: $name ${release#* } in $folder"
}

roll_back() {
  open_store
  previous=$(cat "$store/$current.previous" 2>/dev/null) || previous=
  [ -n "$previous" ] && [ -f "$store/$previous/manifest.json" ] ||
    refuse "$folder has no earlier version of $name" "rollback needs two installed versions; check the folder"
  switch_to "$previous"
  echo "rolled back: $name in $folder"
}

case ${1-} in -h | --help) usage 0 ;; esac
[ $# -ge 2 ] || usage 2 >&2
action=$1 folder=$2 update=$(dirname "$0") key= unsigned=
shift 2
while [ $# -gt 0 ]; do
  case $1 in
    --key) [ $# -ge 2 ] || usage 2 >&2; key=$2; shift ;;
    --from) [ $# -ge 2 ] || usage 2 >&2; update=$2; shift ;;
    --unsigned) unsigned=1 ;;
    *) usage 2 >&2 ;;
  esac
  shift
done
[ -d "$folder" ] || refuse "there is no folder $folder" "give the folder that holds $name"
folder=$(cd "$folder" && pwd)
case $action in
  install) install_update ;;
  rollback) roll_back ;;
  *) usage 2 >&2 ;;
esac
