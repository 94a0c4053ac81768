# Commands against the tool of the first release. Usage: commands.sh TOOL FILES
set -eux
tool="$1"
files="$2"
out="$(mktemp -d)"
trap 'rm -rf "$out"' EXIT

"$tool" run "$files/objective.json" --inputs "$files/rows.npz" --output "$out/result.npz"
"$tool" grad "$files/objective.json" --inputs "$files/rows.npz" --wrt last.weight,x --output "$out/gradients.safetensors"
grep -q last.weight "$out/gradients.safetensors"
"$tool" convert "$files/model.onnx" "$out/backward.onnx" --part backward
"$tool" inspect "$files/model.onnx" --freeze '*.bias' --dim batch=4 --json | grep -q '"frozen"'
"$tool" why "$files/model.onnx" x --json | grep -q '"held"'
"$tool" dump "$files/model.onnx" --stage backward --format dot | grep -q digraph
"$tool" check "$files/model.onnx"
"$tool" train "$files/model.onnx" --data "$files/rows.npz" --loss cross_entropy --epochs 2 --batch 8 \
  --optimiser sgd --momentum 0.9 --nesterov --schedule cosine --validation-share 0.2 --keep-best \
  --log "$out/log.csv" --output "$out/tuned.onnx"
test -s "$out/log.csv" && test -s "$out/tuned.onnx" || exit 1

# The file knows its classes: alone, the oak would be the first.
printf 'a,b,c,d,e,label\n2,0,0,0,0,oak\n' >"$out/oak.csv"
"$tool" eval "$files/trees.onnx" --data "$out/oak.csv" --loss cross_entropy --json | grep -Eq '"accuracy": ?1'

status=0
"$tool" run "$out/absent.onnx" --no-such-flag || status=$?
test "$status" = 2
