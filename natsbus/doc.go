// Package natsbus carries messages between the mailboxes of different processes over NATS: in order,
// once, at any size, and no faster than the receiver takes them.
//
// A [Bus] is one node. It sends over a [Link] to another node, and receives through a [Handler].
// Nodes find each other with [Bus.Announce], and settle what must be unique with [Bus.Decide].
// Most programs only fill in a [Config] and leave the rest to the packages built on this one.
//
// # Delivery
//
// Core NATS drops messages on reconnects, for slow readers, and until interest has spread through a
// cluster. A link resends them. It cuts large messages to fit the server's max_payload, and packs
// small ones together when they come faster than they can leave; no message waits for a timer.
// A node lets all its peers together have at most 32 MiB on the way to it.
//
// With [Config.Direct], a busy link moves to a TCP connection between its two nodes, and back to NATS
// if that fails. It keeps the same guarantees on either path, and [Bus.Stats] says which it is on.
//
// # Loss
//
// A link in use is lost when its peer has been silent for [Config.DeadAfter]. Silence counts only
// while the node's own heartbeats come back through NATS, so a node that was paused or cut off does
// not condemn its peers. Of the messages on a lost link, the peer has received some first few.
//
// # Permissions
//
// Links and announcements need to publish and subscribe to "<namespace>.>". [Bus.Decide] and the other
// calls on the JetStream bucket need more subjects, which docs/servers.md lists.
package natsbus
