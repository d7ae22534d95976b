package mlx5

import "errors"

func openVFIO(*function) (backend, error) { return nil, errors.ErrUnsupported }
