# shellcheck shell=bash
# Stands in for the steps of an install page that need a real cloud. Every other command runs as it is written.

# moto has no Pod Identity, and the hook's group does not exist, so for these the CLI only checks the arguments.
aws() {
  case $1 in
    eks | autoscaling) command aws "$@" --generate-cli-skeleton output && echo "the arguments are valid" ;;
    *) command aws "$@" ;;
  esac
}

# A release build takes minutes, so the binary under test is packed in its place.
make() {
  [ "$*" = "dist oci" ]
  strip -o lifeboat "$(command -v lifeboat)"
  tools/archive.sh ./lifeboat dist
  tools/image.sh ./lifeboat localhost/lifeboat:test dist/image.tar
}

# Nothing emulates Google's or Azure's IAM. The module is applied to mock providers, and its outputs are the testbed's.
tofu() {
  local folder=${1#-chdir=} verb=$2 word
  case $verb in
    apply)
      for word in "${@:3}"; do
        [ "$word" = -var ] || grep -q "^variable \"${word%%=*}\"" "$folder/interface.tf"
      done
      command tofu "$1" test "${@:3}"
      ;;
    output) grep -q "^output \"$4\"" "$folder/interface.tf" && printenv "OUTPUT_$4" ;;
    *) command tofu "$@" ;;
  esac
}

# The cluster's node resource group is not locked.
az() { [ "$1 $2" = "aks show" ] && echo Unrestricted; }
