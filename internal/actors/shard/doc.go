// Package shard decides which process hosts each rank of a named pool, moves ranks between hosts, and
// gets messages to a rank wherever it is. It knows nothing of actors, methods or packets.
//
// Each process that uses a pool has a [Client] for it:
//
//	tableStore   reads and changes the pool's table in the arbiter
//	follower     keeps the table and the hosts' statuses fresh while the client is in use
//	session      the way to one host
//	route        holds the messages for one rank until they are answered, to resend those refused
//
// A process that hosts ranks also has a [Member]:
//
//	leaseHolder  renews the lease, without which no method starts and no reply leaves
//	evictor      takes hosts whose leases have run out off the table
//	rankSet      spawns the ranks that the table assigns, and keeps the states handed to them
//	mover        orders planned moves, and carries them out
//	callers      the sessions that are open, and the answers that are owed
//
// All I/O goes through [Bus] and [Link], and all that runs users' code through [Runtime] and [Rank].
// Package actor implements the last three, and the tests put a simulated cluster behind all four.
// No mutex is held across a wait, so the package runs on the clock of testing/synctest.
//
// The rules that need no I/O are in packages placement, lease and outbox. Beside these, flow and
// background, shard may import natsbus, for its errors and node names, and the layers below that.
package shard
