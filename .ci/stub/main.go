// Stub prints the public API of the module in the current folder, as Go declarations without bodies.
//
// apidiff does not look into internal packages, so it would miss a change to an internal type that is
// public through an alias. Here such a type is declared in full under its public name. What is not
// exported is left out, but for its effects: whether a struct is comparable, and which types satisfy a
// sealed interface.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
)

type listing struct {
	ImportPath, Name, Export string
	GoFiles                  []string
	Module                   struct {
		Path string
		Main bool
	}
}

func main() {
	list := exec.Command("go", "list", "-deps", "-export", "-json", "./...")
	list.Stderr = os.Stderr
	packages := json.NewDecoder(bytes.NewReader(must(list.Output())))
	exports, renamed, texts := map[string]string{}, map[string]string{}, map[string]string{}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for packages.More() { // each comes after those that it imports
		var l listing
		if err := packages.Decode(&l); err != nil {
			log.Fatal(err)
		}
		exports[l.ImportPath] = l.Export
		if l.Module.Main && l.Name != "main" && l.GoFiles != nil && !internal(l.ImportPath) {
			s := stub{Package: must(loader.Import(l.ImportPath)), loader: loader, renamed: renamed}
			texts[strings.TrimPrefix(l.ImportPath, l.Module.Path+"/")] = s.text()
		}
	}
	fmt.Println("The public API, which is a promise. .ci/api checks the code against it, and .ci/api -w writes it.")
	for _, folder := range slices.Sorted(maps.Keys(texts)) {
		if texts[folder] != "" {
			fmt.Printf("\n-- %s --\n%s", folder, madeUpName.ReplaceAllString(texts[folder], ""))
		}
	}
}

// madeUpName matches what the compiler calls the unnamed results of a function that ranges over a function.
var madeUpName = regexp.MustCompile(`#rv\d+ `)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func internal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// A stub is one package's part of the output.
type stub struct {
	*types.Package
	loader  types.Importer
	renamed map[string]string // the first public name of each internal type; both are marked
	sealing []string          // the unexported methods of the package's interfaces
	body    strings.Builder
}

// mark qualifies a name so that it can be found in text, until it is known what to call it.
func mark(p *types.Package) string { return "«" + p.Path() + "»" }

func marked(o types.Object) string { return mark(o.Pkg()) + "." + o.Name() }

var markedName = regexp.MustCompile(`«([^»]*)»\.(\w+)`)

func (s *stub) printf(format string, args ...any) { fmt.Fprintf(&s.body, format, args...) }

func (s *stub) text() string {
	names := slices.DeleteFunc(s.Scope().Names(), func(name string) bool { return !token.IsExported(name) })
	if len(names) == 0 {
		return ""
	}
	for _, name := range names {
		if i, ok := s.Scope().Lookup(name).Type().Underlying().(*types.Interface); ok {
			for m := range i.Methods() {
				if !m.Exported() {
					s.sealing = append(s.sealing, m.Name())
				}
			}
		}
	}
	for i := 0; i < len(names); i++ {
		before := s.body.Len()
		s.declare(s.Scope().Lookup(names[i]))
		for _, m := range markedName.FindAllStringSubmatch(s.body.String()[before:], -1) {
			if m[1] == s.Path() && !slices.Contains(names, m[2]) { // unexported, but mentioned
				names = append(names, m[2])
			}
		}
	}

	imports := map[string]bool{}
	body := markedName.ReplaceAllStringFunc(s.body.String(), func(name string) string {
		if public, ok := s.renamed[name]; ok {
			name = public
		}
		m := markedName.FindStringSubmatch(name)
		switch {
		case m[1] == s.Path():
			return m[2]
		case internal(m[1]):
			log.Fatalf("the API of %s has %s.%s, which users cannot name: give it an alias", s.Name(), path.Base(m[1]), m[2])
		}
		imports[m[1]] = true
		return must(s.loader.Import(m[1])).Name() + "." + m[2]
	})
	head := "package " + s.Name() + "\n"
	for _, path := range slices.Sorted(maps.Keys(imports)) {
		head += fmt.Sprintf("import %q\n", path)
	}
	return head + body
}

func (s *stub) declare(o types.Object) {
	typ := types.TypeString(o.Type(), mark)
	switch o := o.(type) {
	case *types.Const:
		if strings.HasPrefix(typ, "untyped ") {
			s.printf("const %s = %s\n", o.Name(), o.Val().ExactString())
		} else {
			s.printf("const %s %s = %s\n", o.Name(), typ, o.Val().ExactString())
		}
	case *types.Var:
		s.printf("var %s %s\n", o.Name(), typ)
	case *types.Func:
		s.printf("func %s%s\n", o.Name(), signature(o))
	case *types.TypeName:
		named, ok := types.Unalias(o.Type()).(*types.Named)
		hidden := ok && named.Obj().Pkg() != nil && internal(named.Obj().Pkg().Path()) && s.renamed[marked(named.Obj())] == ""
		if hidden {
			s.renamed[marked(named.Obj())] = marked(o)
		}
		if hidden || !o.IsAlias() {
			s.define(o.Name(), named)
		} else {
			s.printf("type %s = %s\n", o.Name(), types.TypeString(types.Unalias(o.Type()), mark))
		}
	}
}

func signature(f *types.Func) string {
	return strings.TrimPrefix(types.TypeString(f.Type(), mark), "func")
}

func (s *stub) define(name string, t *types.Named) {
	var params, args []string
	for p := range t.TypeParams().TypeParams() {
		params = append(params, p.String()+" "+types.TypeString(p.Constraint(), mark))
		args = append(args, p.String())
	}
	s.printf("type %s%s ", name, bracket(params))
	switch u := t.Underlying().(type) {
	case *types.Struct:
		s.printf("struct {\n")
		if token.IsExported(name) {
			s.fields(u)
		}
		s.printf("}\n")
	case *types.Interface:
		s.printf("interface {\n")
		for e := range u.EmbeddedTypes() {
			s.printf("\t%s\n", types.TypeString(e, mark))
		}
		for m := range u.ExplicitMethods() {
			s.printf("\t%s\n", s.method(m))
		}
		s.printf("}\n")
		return
	default:
		s.printf("%s\n", types.TypeString(u, mark))
	}
	for selection := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		m, star := selection.Obj().(*types.Func), "*"
		if types.NewMethodSet(t).Lookup(m.Pkg(), m.Name()) != nil {
			star = ""
		}
		if text := s.method(m); text != "" && token.IsExported(name) {
			s.printf("func (%s%s%s) %s\n", star, name, bracket(args), text)
		}
	}
}

func bracket(list []string) string {
	if list == nil {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}

// method returns what follows a method's receiver, or "" if users cannot tell that it exists.
func (s *stub) method(m *types.Func) string {
	switch {
	case m.Exported():
		return m.Name() + signature(m)
	case slices.Contains(s.sealing, m.Name()):
		return m.Name() + "()"
	}
	return ""
}

func (s *stub) fields(t *types.Struct) {
	switch complete := s.exportedFields(t); {
	case complete:
	case types.Comparable(t):
		s.printf("\t_ int\n")
	default:
		s.printf("\t_ func()\n")
	}
}

// exportedFields prints promoted fields too, and reports whether the struct has no unexported ones.
func (s *stub) exportedFields(t *types.Struct) (complete bool) {
	complete = true
	for f := range t.Fields() {
		typ := f.Type()
		switch {
		case f.Exported() && f.Embedded():
			s.printf("\t%s\n", types.TypeString(typ, mark))
		case f.Exported():
			s.printf("\t%s %s\n", f.Name(), types.TypeString(typ, mark))
		default:
			complete = false
			if p, ok := typ.(*types.Pointer); ok {
				typ = p.Elem()
			}
			if inner, ok := typ.Underlying().(*types.Struct); ok && f.Embedded() {
				s.exportedFields(inner)
			}
		}
	}
	return complete
}
