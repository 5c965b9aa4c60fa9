package shard

import "strings"

// PoolOfKey returns the name of the pool whose table an arbiter's key holds, if it is such a key.
func PoolOfKey(key string) (name string, ok bool) { return strings.CutPrefix(key, tableKey("")) }

// IsLease reports whether an arbiter's key holds a host's lease.
func IsLease(key string) bool { return strings.HasPrefix(key, "lease/") }

// KeysOf returns the key of a pool's table, and what those of its leases start with.
func KeysOf(name string) (table, leases string) { return tableKey(name), leasePrefix(name) }
