// Package entity runs the protocol of package durable against a real store and clock.
//
// A [Host] is one process's part in a set of durable actors. It finds the hints of its shards, and wakes
// their keys when these are due. An [Entity] is one key there. It turns what a method did into a change
// of the record, and knows nothing of mailboxes or of the way to other keys: package actor gives it those.
//
// It may import the store, the layers below that, and the other packages of internal/actors.
package entity

import (
	"math"

	"github.com/troupe/troupe/internal/encoding/record"
)

// ShardOf returns the shard of a key's [record.Hash]. Each shard has a range of hashes, so that its hints
// lie together however many shards there are.
func ShardOf(hash uint32, shards int) int { return int(uint64(hash) * uint64(shards) >> 32) }

// hashesOf returns the ends of a shard's range, or a little more.
func hashesOf(shard, shards int) (first, last uint32) {
	return uint32(uint64(shard) << 32 / uint64(shards)), uint32(min(uint64(shard+1)<<32/uint64(shards), math.MaxUint32))
}

// Address is as in a record.
type Address = record.Address
