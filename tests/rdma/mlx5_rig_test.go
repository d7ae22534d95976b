package rdma_test

import (
	"testing"

	"github.com/gopmd/gopmd/internal/mlx5/model"
)

func mlx5Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mlx5LeftClean checks a model whose driver has closed.
func mlx5LeftClean(t testing.TB, m *model.Model) {
	t.Helper()
	if errs, left := m.Errors(), m.Abandoned(); len(errs)+len(left) > 0 {
		t.Errorf("the model objects to %q, and was left with %d objects", errs, len(left))
	}
}
