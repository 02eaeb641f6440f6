#!/bin/sh
# A private RabbitMQ node on loopback, run as the current user, with all its files in FOLDER.
#
#   rabbitmq.sh FOLDER AMQP_PORT DIST_PORT EPMD_PORT start [VHOSTS [TLS_PORT]]
#   rabbitmq.sh FOLDER AMQP_PORT DIST_PORT EPMD_PORT ctl ARGUMENT...
#
# `start` stays in the foreground: give it a process group of its own, and end that group to stop it. It is ready
# once AMQP_PORT answers. The user guest (password guest) may use the virtual hosts /, v1, v2 ... up to VHOSTS.
# TLS_PORT serves server.crt and server.key, which must be in FOLDER.
set -eu

mkdir -p "$1"
cd "$1"
amqp_port=$2 dist_port=$3 epmd_port=$4 action=$5
shift 5

# Debian's commands on PATH are wrappers that switch to the system's broker user. Another install that comes first wins.
case $(command -v rabbitmq-server) in
/usr/sbin/* | /sbin/* | '') PATH=/usr/lib/rabbitmq/bin:$PATH ;;
esac
if ! command -v rabbitmq-server >/dev/null; then
    echo "RabbitMQ is not installed: run 'sudo apt-get install rabbitmq-server'" >&2
    exit 1
fi

erlang_flags='+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
export HOME="$PWD" # where Erlang keeps the cookie
export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT="$epmd_port"
export RABBITMQ_NODENAME="batchline-$amqp_port@localhost" RABBITMQ_DIST_PORT="$dist_port"
export RABBITMQ_CONF_ENV_FILE="$PWD/rabbitmq-env.conf" RABBITMQ_CONFIG_FILE="$PWD/rabbitmq.conf"
export RABBITMQ_ADVANCED_CONFIG_FILE="$PWD/advanced.config" RABBITMQ_ENABLED_PLUGINS_FILE="$PWD/plugins"
export RABBITMQ_MNESIA_BASE="$PWD/data" RABBITMQ_LOG_BASE="$PWD/log" RABBITMQ_LOGS=-
export RABBITMQ_PID_FILE="$PWD/pid"
export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="$erlang_flags" RABBITMQ_CTL_ERL_ARGS="$erlang_flags"

if [ "$action" = ctl ]; then
    exec rabbitmqctl "$@"
fi

vhosts='' permissions=''
for name in / $(seq -f 'v%g' 1 1 "${1:-0}"); do
    vhosts="$vhosts,{\"name\":\"$name\"}"
    permissions="$permissions,{\"user\":\"guest\",\"vhost\":\"$name\",\"configure\":\".*\",\"write\":\".*\",\"read\":\".*\"}"
done
cat >definitions.json <<END
{"users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
 "vhosts": [${vhosts#,}], "permissions": [${permissions#,}]}
END
cat >rabbitmq.conf <<END
listeners.tcp.1 = 127.0.0.1:$amqp_port
load_definitions = $PWD/definitions.json
END
[ -z "${2:-}" ] || cat >>rabbitmq.conf <<END
listeners.ssl.1 = 127.0.0.1:$2
ssl_options.certfile = $PWD/server.crt
ssl_options.keyfile = $PWD/server.key
ssl_options.verify = verify_none
END
echo '[].' >plugins

# Left to itself, Erlang starts epmd as a daemon that outlives the node.
epmd &
exec rabbitmq-server
