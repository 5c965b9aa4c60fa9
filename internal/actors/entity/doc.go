// Package entity runs the protocol of package durable against a real store and clock.
//
// A [Host] is one process's part in a set of durable actors. It finds the hints of its shards, and wakes
// their keys when these are due. An [Entity] is one key there. It turns what a method did into a change
// of the record, and knows nothing of mailboxes or of the way to other keys: package actor gives it those.
//
// It may import the store, the layers below that, and the other packages of internal/actors.
package entity

import (
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/keystore"
)

// ShardOf returns the shard of a key's [record.Hash]. Each shard has a range of hashes, so that its hints
// lie together however many shards there are.
func ShardOf(hash uint32, shards int) int { return int(uint64(hash) * uint64(shards) >> 32) }

// groupsOf returns the store's groups that have a shard's keys, in order.
func groupsOf(shard, shards int) (groups []int) {
	for group := shard * keystore.Groups / shards; group*shards < (shard+1)*keystore.Groups; group++ {
		groups = append(groups, group)
	}
	return groups
}

// Address is as in a record.
type Address = record.Address
