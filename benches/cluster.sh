# Three NATS servers and three brokers on this machine's loopback, for the benchmarks of a cluster.
# The servers sync each write. Their folders are under TMPDIR, which should be a real disk.
#
# The caller sets `culex` and `nats` to the programs. Node N listens on 127.0.0.N, port 28881.

engine=nats://127.0.0.1:25221,nats://127.0.0.1:25222,nats://127.0.0.1:25223
folder='' servers=() brokers=()

stop_cluster() {
    for pid in "${brokers[@]}" "${servers[@]}"; do
        kill "$pid" && wait "$pid" || true
    done
    [[ -z $folder ]] || rm -r "$folder"
    folder='' servers=() brokers=()
}
trap stop_cluster EXIT

# The peak memory of these processes, in bytes.
memory() {
    for pid in "$@"; do cat "/proc/$pid/status"; done |
        awk '$1 == "VmHWM:" { sum += $2 } END { printf "%.0f", sum * 1024 }'
}

# start_cluster SHARDS
start_cluster() {
    folder=$(mktemp -d)
    for n in 1 2 3; do
        cat >"$folder/nats-$n.conf" <<CONF
server_name: nats-$n
listen: 127.0.0.1:2522$n
jetstream { store_dir: "$folder/nats-$n", sync_interval: always }
mqtt { listen: 127.0.0.1:2787$n, stream_replicas: 3, max_ack_pending: 65535 }
cluster {
    name: bench
    listen: 127.0.0.1:2622$n
    routes: ["nats://127.0.0.1:26221", "nats://127.0.0.1:26222", "nats://127.0.0.1:26223"]
}
CONF
        # A server that starts during the first election can be left out of JetStream for good.
        ((n < 3)) || timeout 30 sh -c 'until grep -qs "metadata leader" "$0"; do sleep 0.1; done' "$folder/nats-1.log"
        "$nats" -c "$folder/nats-$n.conf" 2>"$folder/nats-$n.log" &
        servers+=($!)
    done
    "$culex" cluster create $engine --shards "$1" >&2

    od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$folder/secret"
    for n in 1 2 3; do
        mkdir "$folder/culex-$n"
        cat >"$folder/culex-$n.conf" <<CONF
user $(id -un)
listener 28881 127.0.0.$n
allow_anonymous true
connection_messages false
persistence_location $folder/culex-$n
cluster_engine $engine
cluster_listener 127.0.0.1:2889$n
cluster_secret_file $folder/secret
CONF
        "$culex" -c "$folder/culex-$n.conf" 2>"$folder/culex-$n.log" &
        brokers+=($!)
    done
    # The nodes share the shards out once they have heard each other.
    sleep 8
    "$culex" cluster status $engine >&2
}
