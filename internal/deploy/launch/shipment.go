package launch

import (
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Shipment is a program and its input files, to be copied to the hosts that lack them. It holds them
// open, so that a job which is started again gets the same program even if that has been rebuilt.
type Shipment struct {
	program  *shipped
	platform string // GOOS/GOARCH, or "" if the program is not Go's
	inputs   []*shipped
	folder   string // names the folder in which nodes find the inputs
}

// A shipped is one file of a shipment.
type shipped struct {
	file  *os.File
	given string // its path, as the user wrote it
	place string // its path from the nodes' folder, with slashes
	size  int64
	hash  string
}

// NewShipment reads a program and its input files.
func NewShipment(program string, inputs []string) (_ *Shipment, err error) {
	s := &Shipment{}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if s.program, err = openShipped(program); err != nil {
		return nil, err
	}
	s.platform = platformOf(s.program.file)
	here, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, path := range inputs {
		f, err := openShipped(path)
		if err != nil {
			return nil, err
		}
		s.inputs = append(s.inputs, f)
		if i := slices.IndexFunc(s.inputs, func(other *shipped) bool { return other.place == f.place }); s.inputs[i].hash != f.hash {
			return nil, fmt.Errorf("%s and %s would both be %s on the hosts: rename one", s.inputs[i].given, path, f.place)
		}
		names = append(names, f.place+"\x00"+f.hash)
	}
	slices.Sort(names)
	s.folder = fmt.Sprintf("%.8x", sha256.Sum256([]byte(here+"\x00"+strings.Join(names, "\x00"))))
	return s, nil
}

// Close closes the files.
func (s *Shipment) Close() {
	for _, f := range s.files() {
		if f != nil {
			_ = f.file.Close() // it was only read
		}
	}
}

func (s *Shipment) files() []*shipped { return append([]*shipped{s.program}, s.inputs...) }

func openShipped(path string) (*shipped, error) {
	// Opening a named pipe would wait for its writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file: name each file by itself", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &shipped{file: file, given: path, place: filepath.Base(path)}
	if filepath.IsLocal(path) {
		f.place = filepath.ToSlash(filepath.Clean(path))
	}
	hash := sha256.New()
	if f.size, err = io.Copy(hash, file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.hash = fmt.Sprintf("%x", hash.Sum(nil))
	return f, nil
}

// argument returns what an argument of the program must be on the hosts. One that names an input from
// outside the launcher's folder, alone or after "=", names its copy.
func (s *Shipment) argument(arg string) string {
	for _, f := range s.inputs {
		if start, ok := strings.CutSuffix(arg, f.given); ok && !filepath.IsLocal(f.given) && (start == "" || strings.HasSuffix(start, "=")) {
			return start + "./" + f.place
		}
	}
	return arg
}

func platformOf(program io.ReaderAt) string {
	info, err := buildinfo.Read(program)
	if err != nil {
		return ""
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	if settings["GOOS"] == "" || settings["GOARCH"] == "" {
		return ""
	}
	return settings["GOOS"] + "/" + settings["GOARCH"]
}

// Go's names for what uname prints, in lower case.
var (
	systems = map[string]string{
		"linux": "linux", "darwin": "darwin", "freebsd": "freebsd", "netbsd": "netbsd", "openbsd": "openbsd", "dragonfly": "dragonfly",
	}
	machines = map[string]string{
		"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64", "i386": "386", "i586": "386", "i686": "386",
		"armv6l": "arm", "armv7l": "arm", "armv8l": "arm", "ppc64le": "ppc64le", "ppc64": "ppc64", "s390x": "s390x",
		"riscv64": "riscv64", "loongarch64": "loong64",
	}
)

// suits returns an error if the program is known not to be for a host that uname describes so.
func (s *Shipment) suits(system, machine string) error {
	goos, goarch := systems[strings.ToLower(system)], machines[strings.ToLower(machine)]
	if s.platform == "" || goos == "" || goarch == "" || s.platform == goos+"/"+goarch {
		return nil
	}
	return fmt.Errorf("%s is built for %s, and the host is %s/%s: build it with GOOS=%[3]s GOARCH=%[4]s", s.program.given, s.platform, goos, goarch)
}
