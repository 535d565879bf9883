# A GitHub Actions job for a repository that keeps its model in model.stayfit, held-out rows in
# holdout.csv and stayfit in requirements.txt. Copy it to .github/workflows/.
name: Gate the model
on:
  pull_request:
    paths: [model.stayfit]
permissions:
  contents: read
  pull-requests: write
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - name: Compare with the model on the base branch
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          git show "$BASE:model.stayfit" > baseline.stayfit
          stayfit compare holdout.csv --baseline baseline.stayfit --candidate model.stayfit --out gate
      - name: Post the summary
        if: always() && hashFiles('gate/report.md') != ''
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cat gate/report.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file gate/report.md
