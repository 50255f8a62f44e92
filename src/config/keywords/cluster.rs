//! The keywords for a cluster's node.

use crate::cluster::{ClusterName, EngineUrls, NodeAddress};
use crate::config::forms::*;
use crate::config::keyword::{Section, sections};

/// A mistaken value may have a password in it.
const URLS: Form<EngineUrls> =
    Form { secret: true, ..Form::phrase(EngineUrls::EXPECTED, |urls| urls.parse().ok()) };
const NODE: Form<NodeAddress> =
    Form::word(NodeAddress::EXPECTED, |word| word.to_owned().try_into().ok());
const CLUSTER: Form<ClusterName> = Form::word(ClusterName::EXPECTED, |word| word.parse().ok());

pub(super) const SECTIONS: &[Section] = sections! {
    Works "Cluster" {
        /// The NATS servers that keep the state of this broker's [cluster](cluster.md). A change of
        /// any `cluster_` line needs a restart.
        Global cluster_engine: URLS = "none",
            |file, urls| file.cluster.engine.urls = urls;
        /// Where the other nodes forward clients to. An IP address is bound as it is, and a name on
        /// every address.
        Global cluster_listener: NODE = "none",
            |file, address| file.cluster.address = Some(address);
        /// The file with the secret by which the nodes know each other: at least 32 random
        /// characters.
        Global cluster_secret_file: PATH = "none",
            |file, path| file.cluster.secret_file = Some(path);
        /// The name that the cluster was created with. Its streams and subjects begin with it.
        Global cluster_name: CLUSTER = "`culex`",
            |file, name| file.cluster.engine.name = name;
        /// How far the stream grows between two checkpoints, unless the state is larger.
        Global cluster_checkpoint_size: SIZE = "`32M`",
            |file, size| file.cluster.checkpoint_after = size as u64;
        /// A `.creds` file, with a NATS user's JWT and seed.
        Global cluster_engine_credentials_file: PATH = "none",
            |file, path| file.cluster.engine.credentials_file = Some(path);
        /// The NATS user.
        Global cluster_engine_username: NAME = "none",
            |file, name| file.cluster.engine.username = Some(name);
        /// The file with that user's password. Without a user, it holds a NATS token.
        Global cluster_engine_password_file: PATH = "none",
            |file, path| file.cluster.engine.password_file = Some(path);
        /// The CAs for the NATS servers' certificates. This makes TLS a must, as a `tls://` URL
        /// does.
        Global cluster_engine_cafile: PATH = "the system's",
            |file, path| file.cluster.engine.cafile = Some(path);
        /// The certificate to show to NATS.
        Global cluster_engine_certfile: PATH = "none",
            |file, path| file.cluster.engine.certfile = Some(path);
        /// That certificate's key.
        Global cluster_engine_keyfile: PATH = "in the certificate's file",
            |file, path| file.cluster.engine.keyfile = Some(path);
    }
};
