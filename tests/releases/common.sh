# What the release checks share: the list of commits, and a workspace that builds released code beside today's.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD
mkdir -p "${CARGO_TARGET_DIR:-target}"
CARGO_TARGET_DIR=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
export CARGO_TARGET_DIR

die() {
  echo "tests/releases: $*" >&2
  exit 1
}

# Prints a list in this folder without its comments and empty lines.
entries() { awk 'NF && $1 !~ /^#/' "$root/tests/releases/$1"; }

commits=$(entries commits)
[[ -n $commits ]] || die "tests/releases/commits names no commit"
for commit in $commits; do
  git cat-file -e "$commit^{commit}" 2>/dev/null && continue
  if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
    die "this clone is shallow and lacks the released commit $commit: run \`git fetch --unshallow\`"
  fi
  die "tests/releases/commits names $commit, which is no commit of this repository"
done

# sections PATTERN: prints those sections of a TOML input whose header matches.
sections() { awk -v wanted="$1" '/^\[/ { inside = $0 ~ wanted } inside'; }

# manifest BASE RELEASED: prints the workspace manifest BASE with today's dependencies, and then those that only the
# manifest RELEASED has.
manifest() {
  awk '/^\[/ { inside = $0 != "[workspace.dependencies]" } inside' "$1"
  cat "$root/Cargo.toml" "$2" | sections '^.workspace.dependencies' | awk '/^[[a-z]/ && !seen[$1]++'
}

# workspace NAME COMMIT MEMBER...: makes a workspace and enters it. The commit's files are in the folder `$released`,
# and each MEMBER is a folder in that one.
#
# Cargo reuses a build only if the versions, the features and the path within the workspace are the same. So this has
# today's lock file, today's two crates where they always are, and empty packages with the dependencies of the others.
workspace() {
  local dir=$CARGO_TARGET_DIR/releases/$1-$2 commit=$2 members='' name
  released=released-$commit
  shift 2
  rm -rf "$dir"
  mkdir -p "$dir/$released"
  git -C "$root" archive "$commit" | tar -xf - -C "$dir/$released"
  cd "$dir"
  cp "$root/Cargo.lock" .
  ln -s "$root/reconciler-core" "$root/reconciler-derive" "$root/README.md" .
  for name in examples tests; do
    mkdir -p "today/$name/src"
    touch "today/$name/src/lib.rs"
    {
      printf '[package]\nname = "features-of-%s"\nedition.workspace = true\n\n' "$name"
      sections 'dependencies|^.features' <"$root/$name/Cargo.toml" | sed '/^reconciler-examples/d'
    } >"today/$name/Cargo.toml"
  done
  for name; do members+=", \"$released/$name\""; done

  mv "$released/Cargo.toml" released.toml
  manifest "$root/Cargo.toml" released.toml |
    sed -e "s|^members = .*|members = [\"reconciler-core\", \"reconciler-derive\", \"today/*\"$members]|" \
      -e "s|path = \"examples\"|path = \"$released/examples\"|" >Cargo.toml
}

# edit FILE SED_ARGUMENT...: `sed -i`, which is not the same everywhere.
edit() {
  local edited
  edited=$(sed "${@:2}" "$1")
  printf '%s\n' "$edited" >"$1"
}
