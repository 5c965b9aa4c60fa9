// Package jobenv is the variables by which a launcher, or a person, tells a process its part in a job.
package jobenv

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/rt/cpus"
)

// MaxRanks is the size of the largest job, and so bounds every count here.
const MaxRanks = 1 << 20

// AnyNode is the Node of a process that has no index.
const AnyNode = -1

// A Job is one process's view of a job.
type Job struct {
	Name  string  // TROUPE_JOB; empty for a job of this process alone
	Nodes int     // TROUPE_NODES
	Node  int     // TROUPE_NODE, or AnyNode
	Ranks int     // TROUPE_RANKS, or 0
	Slots []int   // TROUPE_SLOTS: how many ranks each node takes, 0 for one a CPU; or nil
	Place []Place // TROUPE_PLACE: where each rank runs; or nil
}

// A Place is a rank's node and, unless Slot is empty, its cores as cpus.ParseSlot reads them.
type Place struct {
	Node int
	Slot string
}

// Environ returns all of the job's variables, the unused ones empty, so that they also override
// whatever a process would inherit.
func (j Job) Environ() []string {
	var node, ranks string
	if j.Node != AnyNode {
		node = strconv.Itoa(j.Node)
	}
	if j.Ranks > 0 {
		ranks = strconv.Itoa(j.Ranks)
	}
	slots := make([]string, len(j.Slots))
	for i, n := range j.Slots {
		slots[i] = strconv.Itoa(n)
	}
	places := make([]string, len(j.Place))
	for i, p := range j.Place {
		places[i] = strings.TrimSuffix(fmt.Sprintf("%d@%s", p.Node, p.Slot), "@")
	}
	return append([]string{
		"TROUPE_JOB=" + j.Name,
		"TROUPE_NODES=" + strconv.Itoa(j.Nodes),
		"TROUPE_NODE=" + node,
		"TROUPE_RANKS=" + ranks,
		"TROUPE_SLOTS=" + strings.Join(slots, " "),
	}, packPlace(strings.Join(places, " "))...)
}

// Read returns the job that the variables describe. An empty variable counts as unset.
func Read(getenv func(string) string) (Job, error) {
	job := Job{Name: getenv("TROUPE_JOB"), Nodes: 1, Node: AnyNode}
	for _, read := range []func(func(string) string) error{job.readNodes, job.readRanks, job.readSlots, job.readPlace} {
		if err := read(getenv); err != nil {
			return Job{}, err
		}
	}
	return job, nil
}

func (j *Job) readNodes(getenv func(string) string) (err error) {
	nodes := getenv("TROUPE_NODES")
	switch {
	case j.Name == "" && nodes != "":
		return errors.New("TROUPE_NODES is set but TROUPE_JOB is not: give the job a name, the same in each of its processes")
	case j.Name == "" && getenv("TROUPE_NODE") != "":
		return errors.New("TROUPE_NODE is set but TROUPE_JOB and TROUPE_NODES are not: name the job and say how many processes it has")
	case j.Name == "":
		return nil
	case nodes == "":
		return errors.New("TROUPE_JOB is set but TROUPE_NODES is not: say how many processes the job has")
	case len(j.Name) > 256:
		return fmt.Errorf("TROUPE_JOB has %d bytes: a name has at most 256", len(j.Name))
	}
	if j.Nodes, err = number("TROUPE_NODES", nodes, 1, MaxRanks); err != nil {
		return err
	}
	if name := IndexVariable(getenv); name != "" {
		if j.Node, err = number(name, getenv(name), 0, j.Nodes-1); err != nil {
			return fmt.Errorf("%w, since TROUPE_NODES is %d", err, j.Nodes)
		}
	}
	return nil
}

// IndexVariable returns the name of the variable that gives this process its index, or "".
func IndexVariable(getenv func(string) string) string {
	// After troupe's own come the task indices of Slurm and of a Kubernetes indexed job.
	for _, name := range []string{"TROUPE_NODE", "SLURM_PROCID", "JOB_COMPLETION_INDEX"} {
		if getenv(name) != "" {
			return name
		}
	}
	return ""
}

// Copies returns how many copies of this process srun or mpirun has started, and the variable that says
// so. It returns 0 unless there are several.
func Copies(getenv func(string) string) (count int, variable string) {
	names := []string{"SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}
	// A batch script has SLURM_NTASKS too, though it runs once, as task 0 of no step.
	if task := getenv("SLURM_PROCID"); getenv(names[0]) == "" && (getenv("SLURM_STEP_ID") != "" || task != "" && task != "0") {
		names[0] = "SLURM_NTASKS"
	}
	for _, name := range names {
		if n, _ := strconv.Atoi(getenv(name)); n > 1 {
			return n, name
		}
	}
	return 0, ""
}

func (j *Job) readRanks(getenv func(string) string) (err error) {
	if text := getenv("TROUPE_RANKS"); text != "" {
		j.Ranks, err = number("TROUPE_RANKS", text, 1, MaxRanks)
	}
	return err
}

func (j *Job) readSlots(getenv func(string) string) error {
	for field := range strings.FieldsSeq(getenv("TROUPE_SLOTS")) {
		n, err := number("TROUPE_SLOTS", field, 0, MaxRanks)
		if err != nil {
			return fmt.Errorf("%w for each node, with spaces between them", err)
		}
		j.Slots = append(j.Slots, n)
	}
	if j.Slots != nil && len(j.Slots) != j.Nodes {
		return fmt.Errorf("TROUPE_SLOTS has %s but TROUPE_NODES is %d: give one for each node", fault.Count(len(j.Slots), "number"), j.Nodes)
	}
	return nil
}

func (j *Job) readPlace(getenv func(string) string) error {
	places, err := unpackPlace(getenv)
	if err != nil {
		return err
	}
	for field := range strings.FieldsSeq(places) {
		text, slot, pinned := strings.Cut(field, "@")
		node, err := number("TROUPE_PLACE", text, 0, j.Nodes-1)
		if err != nil {
			return fmt.Errorf("%w for each rank's node, with spaces between them", err)
		}
		if pinned {
			if _, err := cpus.ParseSlot(slot); err != nil {
				return fmt.Errorf("TROUPE_PLACE: %w", err)
			}
		}
		j.Place = append(j.Place, Place{node, slot})
	}
	if j.Place != nil && j.Slots != nil {
		return errors.New("TROUPE_PLACE and TROUPE_SLOTS both say where ranks run: unset one")
	}
	return nil
}

func number(name, text string, lowest, highest int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < lowest || n > highest {
		return 0, fmt.Errorf("%s has %q: want a whole number from %d to %d", name, text, lowest, highest)
	}
	return n, nil
}
