// Package durable is the protocol of one durable actor, as a state machine without I/O. A [Machine]
// holds the actor's record, and has its [Env] read and write it.
//
// The fence. Every write names the revision that it replaces, and one is in flight at a time. After a
// refusal the machine reads the record back, and knows its own write by a random id. If another has
// written, the machine drops all that it has not saved. A read may be stale, so an activation writes
// once before any method runs.
//
// The gate. Methods commit to the record in memory while a write is in flight, and the next write
// covers them all. [Machine.Hold] keeps what would leave the actor until then.
//
// Posts wait in the sender's record, and are sent from the oldest on until the receiver has stored a
// mark for them. Later the receiver asks whether the sender's stored record is rid of them, and if so
// forgets the mark. A copy may still come from a deposed sender. So each batch bears the clock of the
// stored record that held it, and the receiver keeps the highest clock at which it forgot a mark, its
// floor. Without a mark it refuses a batch that is not above the floor. The sender must then write its
// record at a higher clock, which a deposed one cannot. None of this needs the hosts' clocks to agree.
//
// Hints. A record with posts or reminders names a hint, which is stored first. The lease is checked in
// between, so a shard's next host finds the hint. A hint is removed only after a write that began once
// the hint was known, and does not name it: from then on no record that names it can land.
//
// A record that has ever held state is emptied but never removed. JetStream keeps no note of the
// messages that it replaced, so a server that is killed may bring one back once the last has gone.
//
// The package may import internal/encoding.
package durable
