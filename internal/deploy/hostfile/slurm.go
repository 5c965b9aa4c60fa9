package hostfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// FromSlurm returns the hosts of the allocation that this process is in. Their slots are their tasks if
// the allocation asked for tasks, and otherwise their CPUs.
func FromSlurm(getenv func(string) string) ([]Host, error) {
	list := cmp.Or(getenv("SLURM_JOB_NODELIST"), getenv("SLURM_NODELIST"))
	if list == "" {
		return nil, errors.New("SLURM_JOB_NODELIST is not set: run this inside an allocation, by sbatch or salloc")
	}
	hosts, err := ParseList(list)
	if err != nil {
		return nil, fmt.Errorf("SLURM_JOB_NODELIST: %w", err)
	}
	cpus, err := perHost(getenv, "SLURM_JOB_CPUS_PER_NODE", len(hosts))
	if err != nil {
		return nil, err
	}
	slots := cpus
	// In a step, such as an interactive shell's, SLURM_TASKS_PER_NODE is that of the step.
	inStep := getenv("SLURM_STEP_NUM_TASKS") != ""
	askedForTasks := getenv("SLURM_NTASKS")+getenv("SLURM_NTASKS_PER_NODE")+getenv("SLURM_CPUS_PER_TASK") != ""
	if getenv("SLURM_TASKS_PER_NODE") != "" && !inStep && (askedForTasks || cpus[0] == 0) {
		if slots, err = perHost(getenv, "SLURM_TASKS_PER_NODE", len(hosts)); err != nil {
			return nil, err
		}
	}
	for i := range hosts {
		hosts[i].Slots, hosts[i].CPUs = slots[i], cpus[i]
	}
	return hosts, nil
}

var repeated = regexp.MustCompile(`^(\d{1,6})(?:\(x(\d{1,7})\))?$`)

// perHost reads a variable such as "8(x2),4". One that is unset gives zeros.
func perHost(getenv func(string) string, name string, hosts int) (counts []int, err error) {
	text := getenv(name)
	if text == "" {
		return make([]int, hosts), nil
	}
	bad := fmt.Errorf("%s has %.40q: want a number for each of the %d hosts, such as 8(x2),4", name, text, hosts)
	for field := range strings.SplitSeq(text, ",") {
		m := repeated.FindStringSubmatch(field)
		if m == nil {
			return nil, bad
		}
		n, _ := strconv.Atoi(m[1]) // they are digits
		times, _ := strconv.Atoi(cmp.Or(m[2], "1"))
		if len(counts)+times > hosts {
			return nil, bad
		}
		counts = append(counts, slices.Repeat([]int{n}, times)...)
	}
	if len(counts) != hosts {
		return nil, bad
	}
	return counts, nil
}
