# Posts the plan as a comment on a pull request. Copy it to .github/workflows.
# The runner needs tablekeeper, kubectl and gh, and must reach the cluster and its engines.
name: Plan
on:
  pull_request:
    paths: ["tables/**"]
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: plan-${{ github.event.number }}
  cancel-in-progress: true
jobs:
  plan:
    # The runner can read the Engines' Secrets, so it runs nothing for a fork.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    env:
      OVERLAY: tables/production
      GH_TOKEN: ${{ github.token }}
      PULL_REQUEST: ${{ github.event.number }}
    steps:
      - uses: actions/checkout@v5
        with: {path: new}
      - uses: actions/checkout@v5
        with: {path: old, ref: "${{ github.event.pull_request.base.sha }}"}
      - name: Plan and comment
        run: |
          kubectl kustomize "new/$OVERLAY" > new.yaml
          if [ -d "old/$OVERLAY" ]; then kubectl kustomize "old/$OVERLAY"; fi > old.yaml
          code=0
          tablekeeper plan -f new.yaml --base old.yaml -o markdown > plan.md 2> notes.txt || code=$?
          { echo; sed 's/^/    /' notes.txt; } >> plan.md
          cat plan.md
          # A comment holds 65,536 characters.
          if [ "$(wc -c < plan.md)" -gt 65000 ]; then
            printf '%s\n\nThe whole plan is in the log of this check.\n' "$(head -n 1 plan.md)" > short.md
            mv short.md plan.md
          fi
          gh pr comment "$PULL_REQUEST" --repo "$GITHUB_REPOSITORY" --edit-last --create-if-none --body-file plan.md
          # Code 1 means that something would change, and 2 that it would be refused.
          [ "$code" -le 1 ]
