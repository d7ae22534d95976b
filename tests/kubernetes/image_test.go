package kubernetes

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// shipped returns the path of a file that users deploy.
func shipped(name string) string {
	return filepath.Join(testenv.ModuleRoot(), "deploy/kubernetes", name)
}

// image is what a Dockerfile has made so far. No container engine may run outside
// the guest, so the tests follow the instructions themselves, and refuse all but
// the few forms that they know.
type image struct {
	context, root string // directories
	begun         bool
	user          syscall.Credential
	entrypoint    []string
}

func buildImage(t *testing.T, dockerfile, context string) (*image, error) {
	m := &image{context: context, root: t.TempDir()}
	text, err := os.ReadFile(dockerfile)
	testenv.Must(t, err, os.Chmod(m.root, 0o755))
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			if err := m.follow(line); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", dockerfile, line, err)
			}
		}
	}
	return m, nil
}

func (m *image) follow(line string) error {
	instruction, rest, _ := strings.Cut(line, " ")
	switch words := strings.Fields(rest); {
	case !m.begun:
		if m.begun = line == "FROM scratch"; m.begun {
			return nil
		}
	case instruction == "COPY" && len(words) == 2 && words[1] == "/"+filepath.Base(words[1]):
		data, err := os.ReadFile(filepath.Join(m.context, words[0]))
		if err != nil {
			return err
		}
		file := filepath.Join(m.root, words[1])
		return errors.Join(os.WriteFile(file, data, 0o755), os.Chmod(file, 0o755)) // whatever the umask
	case instruction == "USER":
		_, err := fmt.Sscanf(rest+"\n", "%d:%d\n", &m.user.Uid, &m.user.Gid)
		return err
	case instruction == "RUN":
		var args []string
		if err := json.Unmarshal([]byte(rest), &args); err != nil {
			return err
		}
		cmd := exec.Cmd{Path: args[0], Args: args, Dir: "/", Env: []string{}, SysProcAttr: &syscall.SysProcAttr{Chroot: m.root, Credential: &m.user}}
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
		return nil
	case instruction == "ENTRYPOINT":
		return json.Unmarshal([]byte(rest), &m.entrypoint)
	}
	return errors.New("the test does not know this instruction")
}

// save returns the archive that "docker save" would.
func (m *image) save(t *testing.T, tag string) []byte {
	entrypoint, err := json.Marshal(m.entrypoint)
	layer, dir := archive(t, m.root), t.TempDir()
	testenv.Must(t, err)
	for name, data := range map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, tag),
		"config.json": fmt.Appendf(nil, `{"architecture":"amd64","os":"linux","config":{"User":"%d:%d","Entrypoint":%s},`+
			`"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, m.user.Uid, m.user.Gid, entrypoint, sha256.Sum256(layer)),
	} {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return archive(t, dir)
}

func archive(t *testing.T, dir string) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	testenv.Must(t, w.AddFS(os.DirFS(dir)), w.Close())
	return data.Bytes()
}

// A program that needs the C library would build into an image that no pod can start.
func TestDockerfileRefusesDynamicProgram(t *testing.T) {
	testenv.Root(t)
	context := t.TempDir()
	testenv.Must(t, os.Symlink(testenv.Program(t, "true", "coreutils"), filepath.Join(context, "gopmd")))
	_, err := buildImage(t, shipped("Dockerfile"), context)
	if errors.Is(err, syscall.EPERM) {
		testenv.Missing(t, "needs CAP_SYS_CHROOT and CAP_SETUID: run the container with --privileged")
	}
	if testenv.WantError(t, err, "RUN"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want the loader to be missing", err)
	}
}
