//go:build linux

package faults

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The tests of docs run the tutorial up to its last commands, which need hosts.
func TestTutorialOnThreeHosts(t *testing.T) {
	r := newRound(t, *seed)
	page, err := os.ReadFile("../docs/tutorial-jobs.md")
	if err == nil {
		err = buildHeat()
	}
	if err != nil {
		t.Fatal(err)
	}
	blocks := map[string]string{} // the last of each kind
	for _, m := range regexp.MustCompile("(?ms)^```([^\n]+)\n(.*?)^```$").FindAllStringSubmatch(string(page), -1) {
		blocks[m[1]] = m[2]
	}
	bin := build(t, r.writeFile("main.go", blocks["go main.go"]), r.writeFile("solve.go", blocks["go solve.go"]))
	if err := os.Rename(filepath.Join(bin, "main"), filepath.Join(bin, "plate")); err != nil {
		t.Fatal(err)
	}
	ssh := r.startSSH([]*host{r.addHost("a"), r.addHost("b"), r.addHost("c")}, r.withOwn(bin, filepath.Join(r.dir, ".cache"))...)
	command, printed, _ := strings.Cut(strings.TrimPrefix(blocks["text"], "$ "), "\n")
	desk := r.addHost("desk").start("the reader", []string{"TROUPE_SSH=ssh -F " + ssh}, "sh", "-c", `cd "$1" && PATH=$2:$PATH && `+command, "sh", bin, heatFolder)
	succeed(desk)
	for line := range strings.Lines(printed) {
		if !regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*")).MatchString(desk.output()) {
			t.Errorf("%q is not printed", line)
		}
	}
}
