// Package cpus reads the slots of a rankfile and binds threads to them.
package cpus

import (
	"fmt"
	"math"
	"runtime"
	"strconv"
	"strings"
)

// A Slot is a set of cores, counted from 0 among those that the process may use. The empty Slot
// binds nothing.
type Slot []span

// A span is the cores first to last of one socket, or of the whole host.
type span struct{ socket, first, last int }

const (
	wholeHost = -1
	lastCore  = math.MaxInt // whichever that is
)

// ParseSlot reads Open MPI's notation: cores ("1", "0-3", "0,2"), or a socket and its cores
// ("1:0-2", "0:*"), or several of these with semicolons between them.
func ParseSlot(text string) (Slot, error) {
	var slot Slot
	bad := fmt.Errorf("slot %q is not a list of cores, such as 1, 0-3 or 0,2, or of a socket's cores, such as 1:0-2", text)
	for group := range strings.SplitSeq(text, ";") {
		socket := wholeHost
		for cores := range strings.SplitSeq(group, ",") {
			var ok bool
			if before, after, found := strings.Cut(cores, ":"); found {
				if socket, ok = index(before); !ok {
					return nil, bad
				}
				cores = after
			}
			s := span{socket, 0, lastCore}
			if cores != "*" {
				if s.first, s.last, ok = indexRange(cores); !ok {
					return nil, bad
				}
			}
			slot = append(slot, s)
		}
	}
	return slot, nil
}

func index(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 16)
	return int(n), err == nil
}

func indexRange(text string) (first, last int, ok bool) {
	from, to, found := strings.Cut(text, "-")
	if !found {
		to = from
	}
	first, firstOK := index(from)
	last, lastOK := index(to)
	return first, last, firstOK && lastOK && first <= last
}

// A core is the logical CPUs, one for each hardware thread, of one physical core.
type core []int

// resolve returns the logical CPUs of the slot on a host with these sockets.
func (slot Slot) resolve(sockets [][]core) ([]int, error) {
	var all []core
	for _, cores := range sockets {
		all = append(all, cores...)
	}
	var cpus []int
	for _, s := range slot {
		cores, where := all, "on this host"
		if s.socket >= len(sockets) {
			return nil, fmt.Errorf("there is no socket %d: this process may use sockets 0 to %d", s.socket, len(sockets)-1)
		} else if s.socket != wholeHost {
			cores, where = sockets[s.socket], fmt.Sprintf("on socket %d", s.socket)
		}
		if s.last == lastCore {
			s.last = len(cores) - 1
		}
		if s.last >= len(cores) {
			return nil, fmt.Errorf("there is no core %d %s: this process may use cores 0 to %d", s.last, where, len(cores)-1)
		}
		for _, c := range cores[s.first : s.last+1] {
			cpus = append(cpus, c...)
		}
	}
	return cpus, nil
}

// Run calls f on a thread of its own that, on Linux, runs only on the slot's cores.
func (slot Slot) Run(f func() error) error {
	if len(slot) == 0 {
		return f()
	}
	runtime.LockOSThread()
	unbind, err := bind(slot)
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("pin to a core: %w", err)
	}
	defer func() {
		// A thread that is still bound must not run other goroutines: left locked, it ends with this one.
		if unbind() == nil {
			runtime.UnlockOSThread()
		}
	}()
	return f()
}
