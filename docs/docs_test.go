// Package docs_test checks the manual: its Go code against the API, and its links against the tree.
package docs_test

import (
	"errors"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

var (
	goBlock     = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")
	anyCode     = regexp.MustCompile("(?ms)^```.*?^```$|`[^`\n]*`")
	declaration = regexp.MustCompile(`(?m)^(?:type|func) (?:.*\{\n(?s:.*?)^\}|.*)$`)
	preamble    = regexp.MustCompile(`(?m)^(?:package \w+|import (?:\([^)]*\)|".*"))$`)
	imported    = regexp.MustCompile(`(?m)^(?:\t|import )"(.*)"$`)
	elision     = regexp.MustCompile(`(?m)^\s*\.\.\.$| \.\.\. `)
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func read(path string) string {
	return strings.ReplaceAll(string(must(os.ReadFile(path))), "\r\n", "\n")
}

func pages() []string {
	return append(must(filepath.Glob("*.md")), "../README.md", "../CONTRIBUTING.md", "../faults/README.md")
}

// Each block is checked as the body of a function, with the names of testdata/context.go in scope.
// Its own types and functions are moved out of that body, and stay in scope for the rest of the page.
func TestCodeCompiles(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil { // as under Wine
		t.Skip(err)
	}
	testkit.SkipUnderRace(t)
	t.Parallel()
	context := read("testdata/context.go")
	exports := map[string]string{}
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}", "testdata/context.go")
	list.Stderr = t.Output()
	for line := range strings.Lines(string(must(list.Output()))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	files := token.NewFileSet()
	imports := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })

	for _, page := range pages() {
		source := context
		for _, block := range goBlock.FindAllStringSubmatch(read(page), -1) {
			if slices.ContainsFunc(imported.FindAllStringSubmatch(block[1], -1), func(m []string) bool { return exports[m[1]] == "" }) {
				t.Logf("%s: skipping a block that imports what testdata/context.go does not", page)
				continue
			}
			code := elision.ReplaceAllString(preamble.ReplaceAllString(block[1], ""), "")
			source += strings.Join(declaration.FindAllString(code, -1), "\n") +
				"\nfunc _() error {\n" + declaration.ReplaceAllString(code, "") + "\nreturn nil\n}\n"
		}
		file, err := parser.ParseFile(files, page, source, 0)
		if err != nil {
			t.Errorf("%v, in\n%s", err, source)
			continue
		}
		config := types.Config{Importer: imports, Error: func(err error) {
			if e, _ := errors.AsType[types.Error](err); !isExcerpt.MatchString(e.Msg) {
				t.Errorf("%s: %s, in\n%s", page, e.Msg, strings.Split(source, "\n")[files.Position(e.Pos).Line-1])
			}
		}}
		_, _ = config.Check("main", files, []*ast.File{file}, nil) // config.Error hears of all errors
	}
}

// isExcerpt matches the complaints that come of showing only part of a program.
var isExcerpt = regexp.MustCompile(`declared and not used|no new variables`)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, l := range link.FindAllStringSubmatch(anyCode.ReplaceAllString(read(page), ""), -1) {
			target, anchor := page, l[2]
			if l[1] != "" {
				target = filepath.Join(filepath.Dir(page), l[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !hasHeading(target, anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}

func hasHeading(page, anchor string) bool {
	for _, h := range heading.FindAllStringSubmatch(read(page), -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}
