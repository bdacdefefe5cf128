rule cost:
    """Rates, times and costs, as CSV tables and as a ranking for the terminal."""
    input:
        evidence,
    output:
        tables=report(directory(BUILD / "tables"), patterns=["{table}.csv"], category="Tables"),
        ranking=report(RUN.ranking, category="Answers"),
    log:
        BUILD / "logs/cost.log",
    localrule: True
    conda:
        "../../envs/report.yaml"
    params:
        whichgpu=RULES.whichgpu,
        options=RULES.shared_options,
        digest=RULES.evidence_digest,
    message:
        "Pricing the jobs"
    shell:
        """
        (
            {params.whichgpu} tables {params.options:q}
            {params.whichgpu} compare {params.options:q} >{output.ranking:q}
        ) 2>&1 | tee -i {log:q} >&2
        """


rule report:
    """One HTML page that works offline."""
    input:
        rules.cost.output,
    output:
        report(RUN.report, category="Answers"),
    log:
        BUILD / "logs/report.log",
    localrule: True
    conda:
        "../../envs/report.yaml"
    params:
        whichgpu=RULES.whichgpu,
        options=RULES.shared_options,
    message:
        "Building the report"
    shell:
        """
        {params.whichgpu} report {params.options:q} 2>&1 | tee -i {log:q} >&2
        """


rule publish:
    """A self-contained site, from the records there are: the page, a PDF, the tables and the records."""
    input:
        rules.report.output,
    output:
        directory(BUILD / "publish"),
    log:
        BUILD / "logs/publish.log",
    localrule: True
    conda:
        "../../envs/report.yaml"
    params:
        whichgpu=RULES.whichgpu,
        options=RULES.shared_options,
    message:
        "Building the site to publish"
    shell:
        """
        {params.whichgpu} publish {params.options:q} 2>&1 | tee -i {log:q} >&2
        """
