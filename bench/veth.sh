#!/usr/bin/env bash
# Runs a program as two processes, in two network namespaces that a veth pair joins.
#
#   veth.sh plain|tls TROUPE PROGRAM [ARGUMENT...]    under "troupe run", whose server has TLS or none
#   veth.sh mpi PROGRAM [ARGUMENT...]                 under Open MPI, over TCP
#
# The namespaces have no name and no way out, and end with the script. It needs root, iproute2 and util-linux,
# and for tls also openssl.
set -euo pipefail
near=10.79.0.1 far=10.79.0.2
self=$(realpath "$0")

case "${1:-}" in
plain | tls | mpi)
  exec unshare --net "$self" inside "$@"
  ;;
login) # in place of ssh, for Open MPI: login HOST COMMAND...
  shift 2
  exec nsenter --net --target "$VETH_FAR" unshare --uts sh -c "hostname far; $*"
  ;;
node) # under "troupe run"
  shift
  if [ "$TROUPE_NODE" = 1 ]; then exec nsenter --net --target "$VETH_FAR" "$@"; fi
  exec "$@"
  ;;
inside) ;;
*) echo "usage: $0 plain|tls TROUPE PROGRAM [ARGUMENT...], or $0 mpi PROGRAM [ARGUMENT...]" >&2 && exit 2 ;;
esac
way=$2
shift 2

dir=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -r "$dir"' EXIT
unshare --net sleep infinity &
export VETH_FAR=$!
until [ "$(readlink "/proc/$VETH_FAR/ns/net")" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
ip link add veth0 type veth peer name veth1 netns "$VETH_FAR"
printf '%s\n' "address add $near/24 dev veth0" "link set veth0 up" "link set lo up" | ip -batch -
printf '%s\n' "address add $far/24 dev veth1" "link set veth1 up" "link set lo up" | nsenter --net --target "$VETH_FAR" ip -batch -

if [ "$way" = mpi ]; then
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  mpirun.openmpi --bind-to none -n 2 --host "$near,$far" --mca plm_rsh_agent "$self login" --mca pml ob1 --mca osc pt2pt \
    --mca btl self,tcp --mca btl_tcp_if_include "${near%.*}.0/24" --mca oob_tcp_if_include "${near%.*}.0/24" "$@"
  exit
fi

troupe=$1
shift
export NATS_URL=nats://$near:4222 NATS_TOKEN=veth
certificate=()
if [ "$way" = tls ]; then
  openssl req -x509 -newkey ed25519 -nodes -subj /CN=veth -addext "subjectAltName=IP:$near" -keyout "$dir/key" -out "$dir/cert" 2>/dev/null
  certificate=("NATS_CERT=$dir/cert" "NATS_KEY=$dir/key")
  export NATS_CA=$dir/cert
fi
env "${certificate[@]}" "$troupe" serve -listen "$near:4222" >"$dir/served" &
until [ -s "$dir/served" ]; do kill -0 $! && sleep 0.01 || exit; done
"$troupe" run -direct -nodes 2 "$self" node "$@"
