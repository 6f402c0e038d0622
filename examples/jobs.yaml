# wingrad plan examples/jobs.yaml --chart plan.html
deadline: 8h
quota: {V100: 4, T4: 8, A10G: 4}
jobs:
  - name: prepare
    run: python prepare.py
    runtime: {"cpu:4": 20m}
  - name: resnet18
    run: wingrad train photos/ -o resnet18 --resume --device cuda
    after: [prepare]
    runtime: {"V100:1": 2h, "A10G:1": 2h20m, "T4:1": 5.5h}
  - name: resnet34
    run: wingrad train photos/ -o resnet34 --resume --device cuda --model timm/resnet34.a1_in1k
    after: [prepare]
    runtime: {"V100:1": 3.5h, "A10G:1": 4h, "T4:1": 9h}
  - name: resnet50
    run: wingrad distribute -n 4 train_large.py
    after: [prepare]
    runtime: {"V100:4": 2h, "A10G:4": 2.5h, "T4:4": 7.5h}
  - name: captions
    run: wingrad train captions.csv -o captions --resume --device cuda
    runtime: {"T4:1": 40m, "A10G:1": 25m}
  - name: tags
    run: wingrad train tags.csv -o tags --resume --device cuda
    runtime: {"T4:1": 30m, "A10G:1": 20m}
  - name: compare
    run: python compare.py resnet18 resnet34 resnet50
    after: [resnet18, resnet34, resnet50]
    runtime: {"T4:1": 25m, "A10G:1": 12m}
