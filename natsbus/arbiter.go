package natsbus

import "context"

// Decide proposes a value for a key, and returns the first proposal that any node of the namespace
// stored there. A key is any text. If Decide fails, the proposal may yet have been stored, and it is
// safe to call it again.
//
// The calls that take a key use the arbiter, a JetStream key-value bucket that is made on first use.
// They wait out elections and reconnects, and fail with [ErrNoJetStream] if the server has none. They
// also fail if other nodes of the namespace reach another JetStream: see [Config.JetStreamDomain].
func (b *Bus) Decide(ctx context.Context, key string, proposal []byte) ([]byte, error) {
	return b.arbiter.Decide(ctx, key, proposal)
}

// Forget removes a key, after which it can be decided anew. Forgetting an unused key is harmless.
func (b *Bus) Forget(ctx context.Context, key string) error {
	return b.arbiter.Forget(ctx, key)
}

// CompareAndForget is [Bus.Forget], but leaves the key alone if it has been written since that revision.
func (b *Bus) CompareAndForget(ctx context.Context, key string, revision uint64) error {
	return b.arbiter.CompareAndForget(ctx, key, revision)
}

// Load reads a key from the arbiter's leader, once that has shown that most replicas follow it. So a
// node that is cut off from them waits, as it does to write. If the key holds nothing, the value is nil.
// Either way the revision is the one to give to [Bus.CompareAndSwap].
func (b *Bus) Load(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	return b.arbiter.Load(ctx, key)
}

// CompareAndSwap stores a value if the key is still at a revision, which is 0 for an unused key, and
// returns the new, higher one. It fails with [ErrConflict] if the key holds another's write; that may
// have replaced this one. After any other error the value may be stored, or come to be.
func (b *Bus) CompareAndSwap(ctx context.Context, key string, revision uint64, value []byte) (uint64, error) {
	return b.arbiter.CompareAndSwap(ctx, key, revision, value)
}

// Keys lists the arbiter's keys that start with prefix, in order. It leaves out those that are stored
// under a hash: the empty key, and some of more than 170 bytes. Its cost grows with the whole bucket.
func (b *Bus) Keys(ctx context.Context, prefix string) ([]string, error) {
	return b.arbiter.Keys(ctx, prefix)
}

// Bucket returns the name of the namespace's key-value bucket: "troupe-" and the namespace if that is
// short and has only lower-case letters, digits, '-' and '_', and else "troupe_" and a hash of it.
func (b *Bus) Bucket() string {
	return b.arbiter.Bucket()
}
