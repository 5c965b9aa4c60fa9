package actor

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/snapshot"
)

// A shard remembers up to mostFailingKeys keys, each for failureMemory after its last failure.
const (
	mostFailingKeys = 100
	failureMemory   = 5 * time.Minute
)

// A host that has never created a key is not ready once so many have failed. Fewer may be a caller's bad keys.
const failingKeysOfABadHost = 3

// keyFailures tells the tools of a shard's keys that cannot be created. Such a key soon leaves memory.
type keyFailures struct {
	mu   sync.Mutex // no other is taken under it
	keys map[string]keyFailure
}

type keyFailure struct {
	cause string
	at    time.Time
}

func (f *keyFailures) add(key string, err error) {
	cause := fmt.Sprintf("%.300s", err.Error())
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.keys == nil {
		f.keys = map[string]keyFailure{}
	}
	if f.keys[key] = (keyFailure{cause, time.Now()}); len(f.keys) > mostFailingKeys {
		oldest := key
		for other, failure := range f.keys {
			if failure.at.Before(f.keys[oldest].at) {
				oldest = other
			}
		}
		delete(f.keys, oldest)
	}
}

func (f *keyFailures) remove(key string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.keys, key)
}

// describe adds the failures on a node to keys.
func (f *keyFailures) describe(keys *snapshot.Keys, node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.keys, func(_ string, failure keyFailure) bool { return time.Since(failure.at) > failureMemory })
	for key, failure := range f.keys {
		keys.Add(snapshot.Keys{Failing: 1, Failure: &snapshot.KeyFailure{Key: key, Node: node, Cause: failure.cause}})
	}
}

// trouble says so if create seems to fail for every key.
func (h *keyHost) trouble() error {
	if h.created.Load() {
		return nil
	}
	var keys snapshot.Keys
	for rank := range h.shards {
		if s := h.shard(rank); s != nil {
			s.failing.describe(&keys, "")
		}
	}
	if keys.Failing < failingKeysOfABadHost {
		return nil
	}
	return fmt.Errorf("create has failed here for %d keys, and succeeded for none; for %.80q: %s", keys.Failing, keys.Failure.Key, printable.Text(keys.Failure.Cause))
}
