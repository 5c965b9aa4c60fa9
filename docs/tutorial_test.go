//go:build unix

package docs_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
)

var (
	fenced = regexp.MustCompile("(?ms)^```(\\w+) ?(\\S*)\n(.*?)^```$")
	// A port whose last digit may be a shell's variable.
	loopback = regexp.MustCompile(`127\.0\.0\.1:(\d{3})[\d$]`)
)

// A tutorial is followed block by block, in an empty folder:
//
//   - "```go FILE" is saved as that file.
//   - "```diff FILE" is one change to it.
//   - In "```console", a line after "$ " is typed into bash and must succeed. The lines below it must
//     then be printed, in any order and among others. "..." in them stands for any text.
func TestTutorials(t *testing.T) {
	testkit.OnlyFull(t, "they build seven programs, none with the race detector")
	t.Parallel()
	for _, page := range must(filepath.Glob("tutorial-*.md")) {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			sh := startShell(t)
			for _, block := range fenced.FindAllStringSubmatch(withFreePorts(read(page)), -1) {
				switch kind, file, text := block[1], block[2], block[3]; {
				case kind == "console":
					for _, entry := range strings.Split("\n"+strings.TrimSpace(text), "\n$ ")[1:] {
						lines := strings.Split(entry, "\n")
						sh.run(lines[0], lines[1:])
					}
				case kind == "diff":
					sh.save(file, patch(t, read(filepath.Join(sh.dir, file)), text))
				case file != "":
					sh.save(file, text)
				}
			}
		})
	}
}

func patch(t *testing.T, source, diff string) string {
	var before, after string
	for line := range strings.Lines(diff) {
		if line == "\n" {
			line = " \n"
		}
		if line[0] != '+' {
			before += line[1:]
		}
		if line[0] != '-' {
			after += line[1:]
		}
	}
	if n := strings.Count(source, before); n != 1 {
		t.Fatalf("this change fits %d places:\n%s", n, diff)
	}
	return strings.Replace(source, before, after, 1)
}

// withFreePorts moves each ten ports that the page uses to ten that are free, below those that systems hand out.
func withFreePorts(page string) string {
	moved, next := map[string]int{}, 2000+os.Getpid()%1000
	return loopback.ReplaceAllStringFunc(page, func(address string) string {
		tens := loopback.FindStringSubmatch(address)[1]
		for ; moved[tens] == 0; next++ {
			if tenAreFree(next * 10) {
				moved[tens] = next
			}
		}
		return fmt.Sprint("127.0.0.1:", moved[tens], address[len(address)-1:])
	})
}

func tenAreFree(first int) bool {
	for port := first; port < first+10; port++ {
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return false
		}
		_ = l.Close()
	}
	return true
}

// The tutorial's module gets troupe from this tree, and needs no network. .ci/install tries the real download.
const prelude = `
go() {
	case "$1 $2" in
	"mod init")
		cp "$tree"/go.mod "$tree"/go.sum . &&
			command go mod edit -module "$3" -require "$module@v0.0.0" -replace "$module=$tree" ;;
	"mod tidy") ;;
	install*) GOBIN=$PWD/.bin command go -C "$tree" install "${2%@*}" ;;
	*) GOGC=off command go "$@" ;;
	esac
}
PATH=$PWD/.bin:$PATH
export GOFLAGS="$(go env GOFLAGS) -ldflags=-s" # which links in half the time
`

type shell struct {
	t     *testing.T
	dir   string
	input io.Writer

	mu      sync.Mutex
	output  bytes.Buffer
	written chan struct{}
}

func startShell(t *testing.T) *shell {
	for _, program := range []string{"bash", "curl"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
	sh := &shell{t: t, dir: t.TempDir(), written: make(chan struct{}, 1)}
	cmd := exec.Command("bash")
	cmd.Dir, cmd.Stdout, cmd.Stderr = sh.dir, sh, sh
	cmd.Env = append(os.Environ(), "tree="+must(filepath.Abs("..")), "module=github.com/troupe/troupe", "no_proxy=*", "TMPDIR="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	sh.input = must(cmd.StdinPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait() // it was killed
	})
	sh.run(prelude, nil)
	return sh
}

func (sh *shell) Write(p []byte) (int, error) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	select {
	case sh.written <- struct{}{}:
	default:
	}
	return sh.output.Write(p)
}

func (sh *shell) printed() string {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.output.String()
}

func (sh *shell) save(file, text string) {
	if err := os.WriteFile(filepath.Join(sh.dir, file), []byte(text), 0o600); err != nil {
		sh.t.Fatal(err)
	}
}

// run waits until the command has returned and the wanted lines have come, also from a process in the background.
func (sh *shell) run(command string, want []string) {
	from := len(sh.printed())
	must(fmt.Fprintf(sh.input, "{ %s\n} </dev/null; echo \"[status $?]\"\n", command))
	want = append(want, "[status 0]")
	patience := time.After(5 * time.Minute) // a first build takes long
	for {
		output := sh.printed()[from:]
		want = slices.DeleteFunc(want, func(line string) bool {
			return regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*") + "\n").MatchString(output)
		})
		switch {
		case len(want) == 0:
			return
		case strings.Contains(output, "[status ") && slices.Contains(want, "[status 0]"):
			sh.t.Fatalf("%s failed:\n%s", command, sh.printed())
		}
		select {
		case <-sh.written:
		case <-patience:
			sh.t.Fatalf("%s did not print %q:\n%s", command, want, sh.printed())
		}
	}
}
