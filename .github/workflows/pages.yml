# Builds the report from the committed records and puts it on GitHub Pages. It measures nothing.
# Turn it on under Settings > Pages > Source: GitHub Actions. See docs/publishing.md.
name: Publish the report

on:
  push:
    branches: [main]
    paths: ["results/**", "config/**", "report/**"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: ./run publish --config measure=False
      - uses: actions/upload-pages-artifact@v3
        with:
          path: results/build/publish

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
