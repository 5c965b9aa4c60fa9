// Package match pairs the messages to one rank with that rank's receives. It owns the [Mailbox]: its
// queues, the index of their tags, the fast ring that spares small messages the lock, and the credit
// that keeps senders within the [Limits].
//
// A message from the same process comes by [Mailbox.Put]. One from another process comes by
// [Mailbox.Arrive], after its sender has called [Mailbox.Reserve] on its own mailbox. Either leaves
// by [Mailbox.Match], or by [Mailbox.TakeFast].
//
// The package knows nothing of jobs, contexts or the network. A call that must block does so through
// its caller's [WaitFunc], and credit goes back to other processes through a [Repayer].
//
// It may import codec, park and kernel.
package match
