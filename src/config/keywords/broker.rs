//! The keywords for limits, delivery, memory and disk.

use crate::config::forms::*;
use crate::config::keyword::{Section, sections};

pub(super) const SECTIONS: &[Section] = sections! {
    Works "Packets" {
        /// The largest packet that a client may send. A larger one ends its connection.
        Global max_packet_size: PACKET_SIZE = "1/32 of memory, from 256K to 16M",
            |file, size| file.settings.max_packet_size = size;
        /// The largest CONNECT, which anyone can send, and the largest acknowledgement or
        /// DISCONNECT.
        Global max_connect_size: SIZE = "`256K`",
            |file, size| file.settings.max_connect_size = size;
        /// The largest SUBSCRIBE or UNSUBSCRIBE.
        Global max_subscribe_size: SIZE = "`1M`",
            |file, size| file.settings.max_subscribe_size = size;
        /// The largest payload. A larger one is refused, and its client stays connected.
        Global message_size_limit: SIZE_LIMIT = "`0`",
            |file, limit| file.settings.message_size_limit = limit;
        /// The most `/` separators in a topic or filter.
        Global max_topic_depth: COUNT = "`200`",
            |file, most| file.settings.max_topic_depth = most;
    }

    Works "Connections and sessions" {
        /// The time from accepting a connection to the end of its CONNECT, without its waits for
        /// the broker.
        Global connect_timeout: DURATION = "`60s`",
            |file, time| file.settings.connect_timeout = time;
        /// The most connections that have not logged in. Past it, one of them
        /// [is closed](security.md#connections-that-have-not-logged-in).
        Global max_pending_connections: COUNT = "`16384`",
            |file, most| file.settings.max_pending_connections = most;
        /// Like `max_connections`, over all listeners. Bridges and webhooks count, but are never
        /// refused.
        Global global_max_connections: COUNT_LIMIT = "`-1`",
            |file, limit| file.settings.global_max_connections = limit;
        /// The most sessions, online or not. Likewise, no bridge or webhook is refused.
        Global global_max_clients: COUNT_LIMIT = "`-1`",
            |file, limit| file.settings.global_max_clients = limit;
        /// The longest keep-alive that a client may have.
        Global max_keepalive: KEEP_ALIVE = "`0`",
            |file, limit| file.settings.max_keepalive = limit;
        /// The longest that a session outlives its connection. Here `m` is 30 days and `y` is 365.
        Global persistent_client_expiration: EXPIRATION = "`never`",
            |file, time| file.settings.persistent_client_expiration = time;
        /// Who may connect with the id of a session that was made under a verified login, while it
        /// is connected or has messages waiting: only that user, or anyone who is let in.
        Global session_takeover: TAKEOVER = "`owner`",
            |file, rule| file.settings.session_takeover = rule;
        /// The most subscriptions in one session.
        Global max_subscriptions: COUNT = "`1000000`",
            |file, most| file.settings.max_subscriptions = most;
        /// The most publishes a second from one client. Past it, the client is read more slowly.
        Global max_message_rate: COUNT_LIMIT = "`0`",
            |file, limit| file.settings.max_message_rate = limit;
        /// As `max_message_rate`, in bytes of PUBLISH.
        Global max_byte_rate: SIZE_LIMIT = "`0`",
            |file, limit| file.settings.max_byte_rate = limit;
    }

    Works "Delivery" {
        /// The most unacknowledged messages each way, for one client.
        Global max_inflight_messages: WINDOW =
            "1024; toward an MQTT 3 client the window starts at 20 and grows",
            |file, most| file.settings.max_inflight_messages = Some(most);
        /// The most unacknowledged payload toward one client. One message may always be in flight.
        Global max_inflight_bytes: SIZE_LIMIT = "`0`",
            |file, limit| file.settings.max_inflight_bytes = limit;
        /// Whether messages may be retained.
        Global retain_available: BOOLEAN = "`true`",
            |file, on| file.settings.retain_available = on;
        /// Whether a session gets one copy for each matching subscription, in place of one in all.
        Global allow_duplicate_messages: BOOLEAN = "`false`",
            |file, on| file.settings.allow_duplicate_messages = on;
        /// Whether to deliver at the subscription's QoS even if the message was published lower.
        Global upgrade_outgoing_qos: BOOLEAN = "`false`",
            |file, on| file.settings.upgrade_outgoing_qos = on;
        /// How often the `$SYS` topics are brought up to date. At 0 there are none.
        Global sys_interval: SYS_INTERVAL = "`10`",
            |file, time| file.settings.sys_interval = time;
        /// Whether each connect and disconnect is published under `$SYS/broker/events/`, with the
        /// client's id, user name and address.
        Global sys_events: BOOLEAN = "`false`",
            |file, on| file.settings.sys_events = on;
    }

    Works "Queues" {
        /// A cap on the messages queued for one session. Setting it asks for drops.
        Global max_queued_messages: COUNT_LIMIT = "`0`",
            |file, limit| file.settings.max_queued_messages = limit;
        /// A cap on the payload queued for one session. Setting it asks for drops.
        Global max_queued_bytes: SIZE_LIMIT = "`0`",
            |file, limit| file.settings.max_queued_bytes = limit;
        /// What happens to a QoS 1 or 2 message for a session with no room: its publisher waits,
        /// the session misses it, or the session loses its oldest. With any of these, nobody is
        /// suspended.
        Global queue_overflow: OVERFLOW =
            "drop the newest at a cap; at a full backlog hold, and suspend it if others wait",
            |file, choice| file.settings.queue_overflow = Some(choice);
        /// How long an MQTT 5 publish is held before it is refused.
        Global hold_timeout: DURATION = "`30s`",
            |file, time| file.settings.hold_timeout = time;
        /// How long a connected client may take nothing while that holds publishers back.
        Global stall_timeout: DURATION = "`30s`",
            |file, time| file.settings.stall_timeout = time;
        /// How long the oldest message of a large offline backlog may wait before its session
        /// expires, if others need the room.
        Global abandon_after: DURATION_OR_NEVER = "`14d`",
            |file, time| file.settings.abandon_after = time;
        /// The most held publishes for one connection. Past it, the client is disconnected.
        Global max_parked_bytes: SIZE = "`32M`",
            |file, size| file.settings.max_parked_bytes = size;
        /// The most QoS 0 messages that wait for one reader. Past it, they are dropped.
        Global max_qos0_bytes: SIZE = "`16M`",
            |file, size| file.settings.max_qos0_bytes = size;
        /// Whether QoS 0 messages wait for an offline session.
        Global queue_qos0_messages: BOOLEAN = "`false`",
            |file, on| file.settings.queue_qos0_messages = on;
    }

    Works "Memory" {
        /// The memory that the budgets below are shares of, if it is less than
        /// [what the process may use](#what-counts-as-memory) leaves. It does not cap the heap.
        Global memory_limit: SIZE_LIMIT = "`0`",
            |file, limit| file.memory_limit = limit;
        /// For the QoS 1 and 2 messages in memory, over all sessions.
        Global queue_budget: SIZE = "1/4 of memory, or 1/8 with persistence; at most 1G",
            |file, size| file.settings.queue_budget = size;
        /// For the QoS 0 messages that wait for all readers together.
        Global qos0_budget: SIZE = "1/8 of memory, at most 256M",
            |file, size| file.settings.qos0_budget = size;
        /// For unfinished packets and handshakes, held publishes, topic aliases and passwords. Past
        /// it, the connections that hold the most are closed.
        Global input_budget: SIZE = "1/8 of memory, at most 512M",
            |file, size| file.settings.input_budget = size;
        /// For output that slow clients have yet to read. Past it, the largest holders are closed.
        Global output_budget: SIZE = "1/8 of memory, at most 1G",
            |file, size| file.settings.output_budget = size;
        /// For sessions, wills and subscriptions. Past it, only small clean sessions get in.
        Global session_budget: SIZE = "1/8 of memory",
            |file, size| file.settings.session_budget = size;
        /// For retained messages.
        Global retained_budget: SIZE = "1/8 of memory",
            |file, size| file.settings.retained_budget = size;
    }

    Works "Persistence" {
        /// Whether sessions and retained messages are kept on disk.
        Global persistence | retained_persistence: BOOLEAN = "`false`",
            |file, on| file.store.persistence = on;
        /// The folder to keep them in, which must exist.
        Global persistence_location: PATH = "the working directory",
            |file, path| file.store.location = Some(path);
        /// The name of Mosquitto's database in that folder. It is imported once, into a folder of
        /// the same name with `.culex` added.
        Global persistence_file: PATH = "`mosquitto.db`",
            |file, name| file.store.file = name;
        /// With `always`, what is acknowledged survives a power cut. With `periodic` it survives
        /// `kill -9`, and a power cut can take the last second.
        Global persistence_sync: DURABILITY = "`always`",
            |file, sync| file.store.sync = sync;
        /// Has no effect: each change is saved as it happens.
        Global autosave_interval: COUNT_LIMIT = "`1800`",
            |_file, _interval| ();
        /// Has no effect.
        Global autosave_on_changes: BOOLEAN = "`false`",
            |_file, _on| ();
    }
};
