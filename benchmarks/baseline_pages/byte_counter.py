"""The baseline for an upload: a page that only counts the bytes."""

import streamlit as st

st.title("Byte counter")
if files := st.file_uploader("A run", accept_multiple_files="directory"):
    st.text(f"Read {len(files)} files: {sum(len(file.getvalue()) for file in files)} bytes")
