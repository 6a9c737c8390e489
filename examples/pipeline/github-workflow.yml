# Save this as .github/workflows/privacy.yml, in a repository that has your audit.toml.
#
# A pull request is audited, held to the gates in audit.toml, and compared with the last release.
# A release is audited too, and keeps its report.json for the next comparison.
name: Privacy audit

on:
  pull_request:
  release:
    types: [published]

permissions:
  contents: read

env:
  GH_REPO: ${{ github.repository }}

jobs:
  audit:
    # This machine sees the training data. Use a runner of your own if that must stay with you.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # Your requirements.txt names leakgauge, with the extras that the model needs.
      - name: Install
        run: pip install --requirement requirements.txt

      # Put here whatever trains or fetches the model and its data.
      - name: Train
        run: python train.py

      # This fails if a gate fails, and also if a gate cannot be judged.
      - name: Audit
        run: leakgauge audit --settings audit.toml --out audit

      # Only a repository with no release skips the comparison. A failed download stops the job.
      - name: Compare with the last release
        if: ${{ !cancelled() && github.event_name == 'pull_request' && hashFiles('audit/report.json') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          releases=$(gh release list --exclude-drafts --exclude-pre-releases --limit 1 --json tagName --jq length)
          if [ "$releases" = 0 ]; then
            echo "There is no release to compare with yet." >> "$GITHUB_STEP_SUMMARY"
            exit 0
          fi
          gh release download --pattern report.json --dir last-release
          leakgauge compare last-release/report.json audit --fail-on-rise --out comparison

      - name: Show the summaries
        if: ${{ !cancelled() }}
        run: |
          for summary in audit/summary.md comparison/summary.md; do
            if [ -f "$summary" ]; then
              { echo; cat "$summary"; } >> "$GITHUB_STEP_SUMMARY"
            fi
          done

      # Never upload the whole folder: its other files name the people in the training data.
      - name: Keep the pages
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: privacy-audit
          path: |
            audit/index.html
            audit/report.json
            audit/summary.md
            comparison/index.html

  # A job of its own, so that the code which trains the model never has the right to write.
  attach-to-release:
    needs: audit
    if: ${{ github.event_name == 'release' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: privacy-audit
          path: pages
      - name: Attach the report
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ github.event.release.tag_name }}
        run: gh release upload "$TAG" pages/audit/report.json --clobber
