package cpus

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// allowed is the process's CPUs, read before any thread is bound.
var allowed = func() (set unix.CPUSet) {
	_ = unix.SchedGetaffinity(0, &set) // left empty, every slot is reported as missing
	return set
}()

// Allowed identifies the CPUs that this process may use. Processes of one host that get the same
// text compete for the same CPUs.
func Allowed() string { return fmt.Sprintf("%x", allowed) }

// sockets groups the allowed CPUs by socket and core, each in the order of its lowest CPU.
var sockets = sync.OnceValue(func() [][]core {
	var sockets [][]core
	socketAt, coreAt := map[string]int{}, map[string]int{}
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		socket, siblings := describe(cpu, "physical_package_id"), describe(cpu, "thread_siblings_list")
		s, ok := socketAt[socket]
		if !ok {
			s, socketAt[socket] = len(sockets), len(sockets)
			sockets = append(sockets, nil)
		}
		c, ok := coreAt[siblings]
		if !ok || siblings == "" {
			c, coreAt[siblings] = len(sockets[s]), len(sockets[s])
			sockets[s] = append(sockets[s], nil)
		}
		sockets[s][c] = append(sockets[s][c], cpu)
	}
	return sockets
})

// describe returns "" where a sandbox hides the topology. Each CPU is then a core of one socket.
func describe(cpu int, file string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/%s", cpu, file))
	return string(text)
}

func bind(slot Slot) (unbind func() error, err error) {
	cpus, err := slot.resolve(sockets())
	if err != nil {
		return nil, err
	}
	var before, set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return nil, err
	}
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return func() error { return unix.SchedSetaffinity(0, &before) }, unix.SchedSetaffinity(0, &set)
}
