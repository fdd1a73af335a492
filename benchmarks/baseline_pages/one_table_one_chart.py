"""The baseline for a policy switch: a page that redraws one table and one chart."""

import altair as alt
import numpy as np
import pandas as pd
import streamlit as st

POLICIES = ["As published", "Conservative", "Upper bound"]

st.set_page_config(layout="wide")
st.title("One table and one chart")
policy = st.segmented_control("Policy", POLICIES, default=POLICIES[0], required=True)
rates = pd.DataFrame(np.random.default_rng(POLICIES.index(policy)).random((44, 6)), columns=list("abcdef"))
rates["run"] = [f"run {number}" for number in range(len(rates))]
st.dataframe(rates)
st.altair_chart(alt.Chart(rates, height=alt.Step(24)).mark_bar().encode(x="a", y="run"))
