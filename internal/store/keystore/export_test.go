package keystore

import "time"

// InOneBatch has the writes that f starts go as a batch, if the stream allows it.
func (s *Store) InOneBatch(f func()) {
	p := &s.pipe
	p.mu.Lock()
	p.batcher.busy, p.batcher.single = true, time.Second
	p.mu.Unlock()
	f()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batcher.busy = false
	p.wake()
}
