package hostfile

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/deploy/jobenv"
)

func TestHostfilesAsPeopleWriteThem(t *testing.T) {
	want := []Host{{Name: "a", Slots: 2}, {Name: "b.example", Slots: 1}}
	for name, text := range map[string]string{
		"Open MPI":     "a slots=2\nb.example slots=1\n",
		"MPICH":        "a:2 ifhn=eth0\nb.example:1",
		"batch system": "a\nb.example:1\nA\n",
		"Windows":      "\ufeffa slots=2\r\n\r\nb.example slots=1\r\n",
		"old Mac":      "a slots=2\rb.example slots=1\r",
		"comments":     "# my hosts\n  a\tSLOTS = 2 # big\nhead slots=0\nb.example\u00a0cpu=1\n",
		"spreadsheet":  "a,2,\n,,\nb.example;1;\n",
	} {
		if got, err := ReadHosts("hosts", strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	got, err := ReadHosts("hosts", strings.NewReader("me@a port=2222 max-slots=3\n[::1]:4 user=you\nfe80::1\n"))
	want = []Host{{Name: "a", User: "me", Port: 2222, Slots: 3, MaxSlots: 3}, {Name: "::1", User: "you", Slots: 4}, {Name: "fe80::1"}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadHostfilesNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":         "hosts: no host is named",
		"My hosts\na\n":       `hosts:1: unexpected "hosts"`,
		"a\nb slots=many\n":   `hosts:2: slots is "many"`,
		"a slots=-1":          `slots is "-1"`,
		"a slots=1,000":       "given twice",
		"a:2 slots=3":         "given twice",
		"a slot=2":            `unexpected "slot=2"`,
		"-v":                  `"-v" is not a host name`,
		"a$b":                 "is not a host name",
		"-l@a":                "is not a user name",
		"\xff\xfea\x00\n\x00": "save the file as UTF-8",
	} {
		if _, err := ReadHosts("hosts", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestListKeepsRepeatedHostsApart(t *testing.T) {
	got, err := ParseList("a, a,me@b:4,")
	if want := []Host{{Name: "a"}, {Name: "a"}, {Name: "b", User: "me", Slots: 4}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRankfiles(t *testing.T) {
	known := []Host{{Name: "a"}, {Name: "b", Port: 2222}}
	wantHosts := []Host{known[1], known[0]}
	wantPlaces := []jobenv.Place{{Node: 0, Slot: "1"}, {Node: 1, Slot: "0:1-2,4"}, {Node: 0}}
	for _, text := range []string{
		"rank 0=b slot=1\nrank 1=a slot=0:1-2,4\nrank 2=b\n",
		"\ufeff# title\r\nRANK 2 = B\r\n\r\nrank\t1=+n0  Slot = 0:1-2, 4\r\nrank 0=+n1,slot=1",
	} {
		hosts, places, err := ReadRanks("ranks", strings.NewReader(text), known)
		if err != nil || !reflect.DeepEqual(hosts, wantHosts) || !reflect.DeepEqual(places, wantPlaces) {
			t.Errorf("%q: got %+v, %+v, %v", text, hosts, places, err)
		}
	}
	for text, want := range map[string]string{
		"":                       "no rank is placed",
		"a slots=2":              "ranks:1: unexpected",
		"rank 0=a\nrank 0=b":     "ranks:2: rank 0 is placed twice",
		"rank 1=a":               "rank 0 is not placed",
		"rank 99999999999=a":     "the rank is",
		"rank 0=c":               "c is not among the hosts",
		"rank 0=+n2":             "names 2",
		"rank 0=a:1":             "follow slot=",
		"rank 0=a slot=3-1":      `slot "3-1"`,
		"rank 0=a slot=1 slot=2": "is not a list of cores",
	} {
		if _, _, err := ReadRanks("ranks", strings.NewReader(text), known); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func names(hosts []Host) (text string) {
	for _, h := range hosts {
		text += fmt.Sprintf("%s:%d ", h.Name, h.Slots)
	}
	return strings.TrimSpace(strings.ReplaceAll(text, ":0 ", " "))
}

func TestRanges(t *testing.T) {
	for list, want := range map[string]string{
		"c[1-2]":              "c1 c2",
		"n[08-10,12]":         "n08 n09 n10 n12",
		"a,me@n[9-10, 3]:4,b": "a n9:4 n10:4 n3:4 b",
		"r[1-2]n[1-2].x":      "r1n1.x r1n2.x r2n1.x r2n2.x",
		"10.0.0.[7-8]":        "10.0.0.7 10.0.0.8",
		"[::1]:2,[fe80::1]":   "::1:2 fe80::1",
	} {
		if hosts, err := ParseList(list); err != nil || names(hosts) != want {
			t.Errorf("%s: got %s, %v", list, names(hosts), err)
		}
	}
	if hosts, err := ReadHosts("hosts", strings.NewReader("n[1,3] slots=2\nn1\n")); err != nil || names(hosts) != "n1:3 n3:2" {
		t.Errorf("got %s, %v", names(hosts), err)
	}
	for list, want := range map[string]string{
		"n[2-1]":             "runs backwards",
		"n[]":                "is not a range",
		"n[a-c]":             "is not a range",
		"n[1-2":              "is not a host name",
		"n[0-999999999]":     "more than",
		"n[1-2000]m[1-2000]": "more than",
	} {
		if _, err := ParseList(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", list, err, want)
		}
	}
}

func TestSlurmAllocations(t *testing.T) {
	const three = "JOB_NODELIST=n[1-2],m JOB_CPUS_PER_NODE=8(x2),4 "
	for variables, want := range map[string]string{
		three + "TASKS_PER_NODE=1(x3)":                       "n1:8 n2:8 m:4",
		three + "TASKS_PER_NODE=2,1(x2) NTASKS=4":            "n1:2 n2:1 m:1",
		three + "TASKS_PER_NODE=1 NTASKS=1 STEP_NUM_TASKS=1": "n1:8 n2:8 m:4",
		"NODELIST=a,b TASKS_PER_NODE=2(x2)":                  "a:2 b:2",
		"":                                                   "sbatch or salloc",
		"JOB_NODELIST=a JOB_CPUS_PER_NODE=2(x9999999)":       "each of the 1 hosts",
		"JOB_NODELIST=a,b JOB_CPUS_PER_NODE=2":               "each of the 2 hosts",
	} {
		env := map[string]string{}
		for field := range strings.FieldsSeq(variables) {
			name, value, _ := strings.Cut(field, "=")
			env["SLURM_"+name] = value
		}
		hosts, err := FromSlurm(func(name string) string { return env[name] })
		if names(hosts) != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %s, %v", variables, names(hosts), err)
		}
	}
}
